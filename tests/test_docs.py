"""The manual against the product: its examples, names, signatures, commands, flags and links."""

import ast
import inspect
import re
import runpy
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
import typer

import xpc
from xpc.cli import app
from xpc.comparison.report import Comparison

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TEXTS = {page.name: page.read_text(encoding="utf-8") for page in PAGES}
FENCED = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)
EXAMPLES = {
    name: [code for language, code in FENCED.findall(text) if language == "python"]
    for name, text in TEXTS.items()
}
PROGRAM = typer.main.get_command(app)
FLAG = re.compile(r"(?<![\w-])(?:--[a-z][a-z-]*|-[a-z]\b)")


def check_readme(printed, table, model, **_):
    share = (table.target[table.bmi > 30] > 200).mean()
    assert float(printed.splitlines()[0]) == pytest.approx(share, abs=0.15)
    np.testing.assert_allclose(xpc.load("diabetes.xpc").score(table), model.score(table))


def check_compare(printed, report, **_):
    assert "bp" in printed
    assert "bp" in Path("report.html").read_text(encoding="utf-8")
    assert not report.leaks


def check_coresets(rows, core, model, small, **_):
    assert len(core) <= 0.2 * len(rows) + 1
    assert core.weights.sum() == pytest.approx(len(rows), rel=0.01)
    assert small.score(rows) == pytest.approx(model.score(rows), rel=0.1)


def check_formats(X, model, weather, **_):
    for first, second in [("digits.jpc", "digits.json"), ("start.jpc", "start.psdd")]:
        assert xpc.load(first).score(X) == pytest.approx(xpc.load(second).score(X))
    assert model.probability({"wind": 1}) == pytest.approx(0.2 * 0.5 + 0.8 * 0.2)
    assert weather.probability("degrees > 20", {"rain": 1}) == pytest.approx(0.174, abs=1e-3)


def check_learners(paper, better, valid, wines, shares, **_):
    assert (shares.argmax(axis=1) == wines.target[1::2]).mean() > 0.85
    assert better.score(valid) > paper.score(valid) > -64 * np.log(2)


def check_numbers(model, drawn, filled, **_):
    assert drawn.day.dt.day_of_week.max() == 4
    assert set(drawn.level[drawn.level < 0]) == {-200}
    assert filled.level.between(15, 25).all()
    assert model.impute([[1.0, np.nan, 0.5]])[0, 1] == pytest.approx(-0.5, abs=0.05)


def check_operations(X, filled, large, small, changed, **_):
    assert not np.isnan(filled[:, :32]).any()
    assert len(small.circuit_.edge_log_weights) < len(large.circuit_.edge_log_weights)
    assert np.isfinite(changed.score(X))


def check_outliers(is_outlier, **_):
    assert is_outlier[7]
    assert is_outlier.mean() < 0.05


def check_cleaning(mended, **_):
    assert mended.bmi[3] == 25.3
    assert mended.isna().sum().sum() == mended.s6.isna().sum() == 1


def check_related(synthetic, scores, **_):
    assert len(synthetic["users"]) == 2 * len(scores) == 600
    assert synthetic["posts"].user_id.isin(synthetic["users"].id).all()


def check_privacy(model, synthetic, **_):
    assert model.probability("is_ill == True", given="age > 60") == pytest.approx(0.6, abs=0.1)
    assert len(synthetic) == pytest.approx(20_000, abs=1000)


def check_plots(**_):
    assert Path("circuit.png").read_bytes().startswith(b"\x89PNG")


def check_predicting(patients, low, median, high, shares, tables, error, **_):
    assert ((low <= median) & (median <= high)).all()
    assert patients.target[400:].between(low, high).mean() > 0.75
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert [table.bp.isna().sum() for table in tables] == [0, 0, 0]
    assert 0 < error < 3


def check_queries(iris, model, rows, is_long, **_):
    assert model.probability({"target": 0}, given=is_long) < 0.05
    assert model.support(is_long) == pytest.approx(63, abs=6)
    assert (model.most_likely(rows).target == iris.target).mean() > 0.9


def check_rules(orders, model, drawn, filled, share, wrong, **_):
    np.testing.assert_allclose(drawn.total, drawn.net + drawn.post)
    assert not (drawn.sent < drawn.placed).any()
    assert drawn.sent.isna().equals(drawn.status == "open")
    np.testing.assert_allclose(filled.net, orders.net)
    assert (filled.sent >= filled.placed).all()
    assert share == pytest.approx((orders.total > 50).mean(), abs=0.02)
    assert np.isfinite(wrong).all()
    assert wrong.mean() < model.score(orders) - 10


def check_scale(rows, model, lowest, **_):
    assert lowest == pytest.approx(model.score_samples(rows.compute()).min())


def check_synthesis(orders, synthetic, large, odd, chosen, **_):
    assert (len(chosen), chosen.net.min() > 10) == (200, True)
    assert (list(synthetic), len(synthetic)) == (list(orders), len(orders))
    np.testing.assert_allclose(synthetic.total, synthetic.net + synthetic.post)
    assert synthetic.rating.isna().mean() == pytest.approx(0.3, abs=0.08)
    assert (large.total > 50).all()
    assert ((odd.total > 40) & (odd.net < 15)).all()


def check_tables(people, scores, filled, synthetic, **_):
    assert np.isfinite(scores).all()
    assert people.income.isna().any()
    assert filled.notna().all(axis=None)
    assert synthetic.job.tolist() == ["nurse"] * 100


def check_people(visits, synthetic, **_):
    assert sorted(synthetic["email"].value_counts()) == sorted(visits["email"].value_counts())


# What each page's examples must leave behind. A check takes their variables by name.
CHECKS = {
    "README.md": check_readme,
    "cleaning.md": check_cleaning,
    "compare.md": check_compare,
    "coresets.md": check_coresets,
    "formats.md": check_formats,
    "learners.md": check_learners,
    "numbers.md": check_numbers,
    "privacy.md": check_privacy,
    "operations.md": check_operations,
    "outliers.md": check_outliers,
    "people.md": check_people,
    "plots.md": check_plots,
    "predicting.md": check_predicting,
    "queries.md": check_queries,
    "related.md": check_related,
    "rules.md": check_rules,
    "scale.md": check_scale,
    "synthesis.md": check_synthesis,
    "tables.md": check_tables,
}


def test_every_page_with_examples_has_a_check():
    assert set(CHECKS) == {name for name, blocks in EXAMPLES.items() if blocks}


@pytest.mark.parametrize("page", CHECKS)
def test_the_examples_do_what_the_page_says(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text("\n".join(EXAMPLES[page]), encoding="utf-8")
    variables = runpy.run_path("example.py")
    CHECKS[page](printed=capsys.readouterr().out, **variables)


def code_in(text):
    """The lines of shell blocks, and the code within sentences."""
    blocks = [code for language, code in FENCED.findall(text) if language != "python"]
    lines = [line for code in blocks for line in code.replace("\\\n", " ").splitlines()]
    return lines + [
        " ".join(span.split()) for span in re.findall("`([^`]+)`", FENCED.sub("", text))
    ]


def flags_of(command):
    options = [[*option.opts, *option.secondary_opts] for option in command.params]
    return {"-h", "--help"}.union(*options)


@pytest.mark.parametrize("page", TEXTS)
def test_commands_and_flags_exist(page):
    scripts = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("benchmarks/*.py"))
    known = flags_of(PROGRAM).union(*map(flags_of, PROGRAM.commands.values()))
    known |= set(re.findall(r'"(--[a-z-]+)"', scripts))
    for code in code_in(TEXTS[page]):
        if call := re.match(r"(?:\$ )?(?:\S*/)?xpc ([a-z]+)\b([^|#]*)", code):
            assert call[1] in PROGRAM.commands, code
            assert set(FLAG.findall(call[2])) <= flags_of(PROGRAM.commands[call[1]]), code
        elif FLAG.match(code):
            assert set(FLAG.findall(code)) <= known, code


def test_every_command_is_in_the_manual():
    listed = re.findall(r"^\| `xpc (\w+)", TEXTS["command-line.md"], re.MULTILINE)
    assert set(listed) == set(PROGRAM.commands)


@pytest.mark.parametrize("name", xpc.__all__)
def test_every_public_name_exists_and_is_in_the_manual(name):
    assert getattr(xpc, name) is not None
    assert re.search(rf"`{name}\b", TEXTS["api.md"])


@pytest.mark.parametrize("page", TEXTS)
def test_names_under_xpc_exist(page):
    for name in re.findall(r"(?<![\w./])xpc((?:\.\w+)+)", TEXTS[page]):
        assert reduce(getattr, name.split(".")[1:], xpc) is not None, name


def documented_calls():
    """Each signature on the page of the interface, as a name and parsed arguments."""
    for code in code_in(TEXTS["api.md"]):
        if call := re.fullmatch(r"(?!help)([\w.]+)(\(.*\))", code):
            yield pytest.param(call[1], ast.parse(f"def _{call[2]}: ...").body[0].args, id=code)


def fits(arguments, function):
    """Whether the function has these arguments, in this order and with these defaults."""
    parameters = inspect.signature(function).parameters
    positional = [argument.arg for argument in arguments.args]
    defaults = dict(zip(positional[::-1], arguments.defaults[::-1], strict=False))
    defaults |= zip([a.arg for a in arguments.kwonlyargs], arguments.kw_defaults, strict=True)
    in_order = [name for name in parameters if name != "self"][: len(positional)]
    return in_order == positional and all(
        name in parameters and parameters[name].default == ast.literal_eval(default)
        for name, default in defaults.items()
    )


@pytest.mark.parametrize(("name", "arguments"), list(documented_calls()))
def test_signatures_are_as_documented(name, arguments):
    public = [getattr(xpc, name) for name in xpc.__all__]
    owners = [xpc, Comparison, *filter(inspect.isclass, public)]
    found = [reduce(lambda at, part: getattr(at, part, None), name.split("."), o) for o in owners]
    assert any(fits(arguments, function) for function in found if callable(function))


def test_the_learners_have_the_documented_defaults():
    rows = re.findall(r"^\| `(\w+)` \| (`\w+=.*) \|$", TEXTS["api.md"], re.MULTILINE)
    assert len(rows) >= 5
    for learner, options in rows:
        defaults = getattr(xpc, learner)().get_params()
        for name, default in re.findall(r"`(\w+)=([^`]+)`", options):
            assert defaults[name] == ast.literal_eval(default), (learner, name)


def anchors(text):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", TEXTS[page.name]):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not heading or heading in anchors(target.read_text(encoding="utf-8")), heading


def test_the_architecture_names_files_and_functions_that_exist():
    text, source = TEXTS["architecture.md"], ROOT / "src" / "xpc"
    for path in re.findall(r"`([\w/]+(?:\.py|/))`", text):
        assert (ROOT / path).exists() or any(source.rglob(path.rstrip("/"))), path
    steps = re.findall(r"^\| \d+ \| `(\S+)`: ([^|]+)", text, re.MULTILINE)
    assert steps
    for path, functions in steps:
        for name in re.findall(r"\w+", functions):
            assert f"def {name}(" in (source / path).read_text(encoding="utf-8"), (path, name)


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", TEXTS["README.md"]))
    assert linked == set(TEXTS) - {"README.md"}
