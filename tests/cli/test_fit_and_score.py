import json
import re
import subprocess
import sys

import examples
import numpy as np
import pandas as pd
import pytest
from examples import binary

import xpc


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("train.csv", binary(), "%d", ",")
    np.savetxt("narrow.csv", binary(9, 3), "%d", ",")


def test_fit_then_score_equals_the_library(command):
    status, out, err = command(
        *["fit", "train.csv", "-o", "m.xpc", "--model", "xpc", "--seed", 3, "--valid", "train.csv"],
        *["--min-samples-leaf", 20, "--no-deterministic", "--ordering", "2,0,5"],
    )
    options = {"min_samples_leaf": 20, "deterministic": False, "ordering": [2, 0, 5]}
    scores = xpc.XPC(random_state=3, **options).fit(binary()).score_samples(binary())
    assert (status, out) == (0, "")
    assert f"{scores.mean():.4f}" in err
    _, out, _ = command("score", "m.xpc", "train.csv", "--json", "-o", "scores.csv")
    assert json.loads(out) == {"rows": 400, "mean_log_likelihood": scores.mean()}
    np.testing.assert_allclose(pd.read_csv("scores.csv")["log_likelihood"], scores)
    assert len(command("score", "m.xpc", "train.csv", "-o", "-")[1].splitlines()) == 401


def test_a_column_of_weights_is_not_modelled(command):
    frame, weights = pd.DataFrame(binary(), columns=list("abcdefgh")), np.linspace(0, 3, 400)
    frame.assign(Weight=weights).to_csv("weighted.csv", index=False)
    command("fit", "weighted.csv", "-o", "m.xpc", "--model", "tree", "--weights", "weight")
    expected = xpc.ChowLiuTree().fit(frame, sample_weight=weights).score(frame)
    assert xpc.load("m.xpc").score(frame) == pytest.approx(expected)


def test_info_shows_size_properties_and_columns(command):
    command("fit", "train.csv", "-o", "m.xpc", "--model", "expc", "--structured")
    edges = xpc.load("m.xpc").circuit_.n_edges
    out = command("info", "m.xpc")[1]
    assert f"{edges:,} edges" in out
    assert "smooth, decomposable, not deterministic, structured" in out
    assert "0 to 7  binary" in out
    facts = json.loads(command("info", "m.xpc", "--json")[1])
    assert (facts["model"], facts["n_edges"], facts["is_structured"]) == ("EXPC", edges, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit none.csv -o n.xpc", "none.csv"),
        ("fit train.csv", "--output"),
        ("fit train.csv -o train.csv", "also an input"),
        ("fit train.csv -o none/n.xpc", "no folder none"),
        ("fit train.csv -o n.xpc --model forest", "forest"),
        ("fit train.csv -o n.xpc --model tree --arity 2", "--arity is not an option"),
        ("fit train.csv -o n.xpc --model xpc --arity 9", "arity"),
        ("fit train.csv -o n.xpc --weights w", "no column 'w'"),
        ("score m.xpc narrow.csv", "narrow.csv: X has 3 features"),
        ("score train.csv train.csv", "not an xpc model"),
        ("info none.xpc", "none.xpc"),
        ("scroe", "No such command"),
    ],
)
def test_a_mistake_gives_one_line_and_status_2(command, line, message):
    command("fit", "train.csv", "-o", "m.xpc", "--model", "tree")
    status, out, err = command(*line.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_the_demo_answers_near_the_rows_and_finds_the_mistyped_cell(command):
    status, out, _ = command("demo")
    asked, observed = map(float, re.search(r"= ([\d.]+); among the rows, ([\d.]+)", out).groups())
    assert (status, asked) == (0, pytest.approx(observed, abs=0.1))
    assert re.search(r"high\n +7 +cholesterol +155", out)


def test_help_loads_neither_numba_nor_scikit_learn():
    arguments = [sys.executable, "-X", "importtime", "-m", "xpc", "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "score" in done.stdout
    assert "typer" in done.stderr
    assert not re.search(r"\b(numba|sklearn)\b", done.stderr)


def test_nltcs_scores_as_published(command, published_data):
    train, test = (
        published_data / "twenty" / f"nltcs.{part}.data.gz" for part in ("train", "test")
    )
    command("fit", train, "-o", "m.xpc", "--model", "expc", "--seed", 0)
    result = json.loads(command("score", "m.xpc", test, "--json")[1])
    assert result["mean_log_likelihood"] == pytest.approx(-6.0, abs=0.03)


def test_commands_that_only_ask_do_not_wait_for_scikit_learn(tmp_path):
    table = examples.staff(300).drop(columns="id")
    xpc.AutoCircuit(effort="fast", random_state=0).fit(table).save(tmp_path / "m.xpc")
    table.to_csv(tmp_path / "t.csv", index=False)
    commands = [["sample"], ["score", "t.csv"], ["query", "total > 3000"], ["info"]]
    script = (
        "import sys; from xpc.cli import run\n"
        f"statuses = [run([name, 'm.xpc', *more]) for name, *more in {commands}]\n"
        "print(statuses, 'sklearn' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1] == "[0, 0, 0, 0] False"
