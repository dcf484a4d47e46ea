import io
import itertools
import subprocess
import sys

import examples
import numpy as np
import oracle
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

import xpc
from xpc.errors import InputError
from xpc.plot.circuits import MAX_ROWS

ODD_NAMES = ["$\\nope$", "_hidden", "a\\b"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    codes = examples.clustered(900, [3, 2, 2])
    return pd.DataFrame(
        {
            "job": np.array(["cook", "nurse", "pilot"])[codes[:, 0]],
            "smokes": codes[:, 1],
            "height": rng.normal(170 + 15 * codes[:, 0], 5),
            "debt": codes[:, 2] * rng.exponential(100, 900),
        }
    )


@pytest.fixture(scope="module")
def model(table):
    return xpc.XPC(min_samples_leaf=30, max_bins=6, random_state=0).fit(table)


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def boxes(figure):
    return [text.get_text() for text in figure.axes[0].texts if text.get_bbox_patch()]


def test_edges_carry_weights_and_conditions():
    X = pd.DataFrame(examples.binary(400, 4), columns=list("abcd"))
    model = xpc.XPC(conjunction_length=1, ordering=["c"], min_samples_leaf=20).fit(X)
    figure, share = xpc.plot.circuit(model), X["c"].mean()
    assert {f"{share:.0%}\nc = 1", f"{1 - share:.0%}\nc = 0"} <= set(texts(figure))
    assert boxes(figure) == ["+", "tree on 3 columns", "tree on 3 columns"]
    assert boxes(xpc.plot.circuit(model, max_depth=0)) == ["sum on 4 columns\n1 sum, 2 trees"]


def test_conditions_name_categories_and_ranges(model):
    lines = "\n".join(texts(xpc.plot.circuit(model))).splitlines()
    assert any(line.startswith("job = ") for line in lines)
    assert any(line.startswith("height: 1") and " to " in line for line in lines)


@pytest.mark.parametrize("name", ["tree", "greedy", "random", "bagged", "rows"])
def test_a_large_circuit_fits_a_page_without_overlaps(name):
    learners = examples.learners() | {"rows": xpc.EmpiricalCircuit()}
    figure = xpc.plot.circuit(learners[name].fit(examples.binary(1000, 60)))
    renderer = FigureCanvasAgg(figure).get_renderer()
    extents = [text.get_window_extent(renderer) for text in figure.axes[0].texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(extents, 2))
    assert all(figure.bbox.contains(*e.p0) and figure.bbox.contains(*e.p1) for e in extents)
    assert 8 < len(boxes(figure)) < 2 * MAX_ROWS
    assert figure.get_figwidth() < 12
    assert ("2 more members" in boxes(figure)) == (name == "bagged")


def test_dependencies_are_the_strongest_under_the_model():
    model = xpc.XPC(min_samples_leaf=12, random_state=0).fit(examples.binary())
    codes, weights = oracle.joint(model.circuit_)
    strengths = {
        f"x{a} \N{EN DASH} x{b}": oracle.mutual_information(codes[:, a], codes[:, b], weights)
        for a, b in itertools.combinations(range(8), 2)
    }
    best = sorted(strengths, key=strengths.get, reverse=True)[:3]
    bars = xpc.plot.dependencies(model, max_pairs=3).axes[0]
    assert [label.get_text() for label in bars.get_yticklabels()] == best
    assert [bar.get_width() for bar in bars.patches] == pytest.approx([strengths[b] for b in best])


def test_a_thousand_columns_stay_readable():
    X = np.random.default_rng(0).integers(2, size=(300, 1000))
    X[:, 900] = X[:, 7]
    model = xpc.ChowLiuTree().fit(X)
    bars, grid = xpc.plot.dependencies(model).axes[:2]
    assert bars.get_yticklabels()[0].get_text() == "x7 \N{EN DASH} x900"
    assert (len(bars.patches), grid.images[0].get_array().shape) == (20, (24, 24))
    (axes,) = xpc.plot.marginals(model, X[:100]).axes
    expected = np.column_stack([X[:100].mean(axis=0), X.mean(axis=0)])
    np.testing.assert_allclose(axes.collections[0].get_offsets(), expected, atol=1e-3)
    assert [a.get_title() for a in xpc.plot.marginals(model, X, columns=[5]).axes] == ["x5"]


def test_marginals_hold_the_model_against_observed_cells(model, table):
    X = table[:200].assign(smokes=table["smokes"][:100])
    _, smokes, height, debt = xpc.plot.marginals(model, X).axes
    assert smokes.patches[1].get_width() == pytest.approx(X["smokes"].mean())
    assert smokes.lines[0].get_xdata()[1] == pytest.approx(table["smokes"].mean(), abs=1e-3)
    for steps in height.patches:
        density, edges, _ = steps.get_data()
        assert density @ np.diff(edges) == pytest.approx(1, abs=0.02)
    shares = zip(debt.get_yticklabels(), debt.patches, strict=True)
    spike = {label.get_text(): bar.get_width() for label, bar in shares}["0"]
    assert spike == pytest.approx((X["debt"] == 0).mean())


def test_scores_count_every_row(model, table):
    X = table.copy()
    X.loc[0, "height"] = 1e30
    (axes,) = xpc.plot.scores(model, X).axes
    assert sum(bar.get_height() for bar in axes.patches) == 899
    assert "1 off the left edge" in axes.get_title()
    assert axes.lines[0].get_xdata()[0] == pytest.approx(np.median(model.score_samples(X)), 0.01)
    rows = xpc.EmpiricalCircuit().fit(np.eye(3))
    assert "1 impossible" in xpc.plot.scores(rows, np.tri(3)[:2]).axes[0].get_title()
    with pytest.raises(InputError, match="every row has probability 0"):
        xpc.plot.scores(rows, np.ones((1, 3)))


def test_users_text_is_drawn_literally():
    X = pd.DataFrame(np.array(["$\\oops$", "_b"])[examples.binary(300, 3)], columns=ODD_NAMES)
    shuffled = (X.sample(frac=1, random_state=n, ignore_index=True) for n in range(9))
    wide = pd.concat([part.add_suffix(str(n)) for n, part in enumerate(shuffled)], axis=1)
    model, tree = xpc.XPC(min_samples_leaf=20, random_state=0).fit(X), xpc.ChowLiuTree()
    figures = [xpc.plot.circuit(model), xpc.plot.dependencies(model), xpc.plot.marginals(model, X)]
    for figure in figures:
        assert all(name in "\n".join(texts(figure)) for name in ODD_NAMES)
    for figure in [*figures, xpc.plot.marginals(tree.fit(wide), wide)]:
        # Neither formula is valid, so to read one as a formula would raise.
        figure.savefig(io.BytesIO(), format="svg")
        assert any("$\\" in text for text in texts(figure))


def test_bad_arguments(model, table):
    for call, message in [
        (lambda: xpc.plot.circuit(table), "not DataFrame"),
        (lambda: xpc.plot.circuit(xpc.XPC()), "not fitted"),
        (lambda: xpc.plot.circuit(model, max_depth=-1), "max_depth"),
        (lambda: xpc.plot.marginals(model, table, columns=["heigth"]), "height"),
        (lambda: xpc.plot.dependencies(xpc.ChowLiuTree().fit(table[["job"]])), "only one"),
    ]:
        with pytest.raises(xpc.XPCError, match=message):
            call()


@pytest.fixture
def folder(model, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("m.xpc")
    table.to_csv("t.csv", index=False)
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "content"),
    [
        ("circuit m.xpc --max-depth 0 -o out.svg", b"sum on 4 columns"),
        ("dependencies m.xpc -o out.svg", b"mutual information"),
        ("marginals m.xpc t.csv -o out.pdf", b"%PDF"),
        ("scores m.xpc t.csv -o out.PNG", b"\x89PNG"),
        ("coreset m.xpc t.csv --seed 0 -o out.svg", b"rows in the coreset"),
    ],
)
def test_the_command_writes_each_kind(arguments, content, folder, command):
    assert command("plot", *arguments.split())[:2] == (0, "")
    assert content in (folder / arguments.split()[-1]).read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("scores m.xpc -o out.png", "needs DATA"),
        ("circuit m.xpc t.csv -o out.png", "leave out t.csv"),
        ("circuit m.xpc -o out.txt", ".png, .svg or .pdf"),
        ("pie m.xpc -o out.png", "dependencies"),
        ("dependencies m.xpc --max-depth 2 -o out.png", "--max-depth"),
        ("circuit m.xpc", "--output"),
    ],
)
def test_a_mistake_gives_one_line(arguments, message, folder, command):
    status, _, error = command("plot", *arguments.split())
    assert (status, error.count("\n"), list(folder.glob("out*"))) == (2, 1, [])
    assert message in error


def test_the_command_starts_light_and_names_a_missing_matplotlib(folder):
    script = (
        "import sys, xpc.cli\n"
        "assert not {'numba', 'sklearn', 'matplotlib'} & set(sys.modules)\n"
        "sys.modules['matplotlib'] = None\n"
        "xpc.cli.main()"
    )
    arguments = [sys.executable, "-c", script, "plot", "circuit", "m.xpc", "-o", "out.png"]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert ".[plot]" in done.stderr
