"""AutoCircuit's two aims: agreeing with the rows, and predicting targets."""

import itertools

import numpy as np
import oracle
import pandas as pd
import pytest
from examples import binary, clustered, people
from sklearn.metrics import log_loss

import xpc


def fast(**options):
    return xpc.AutoCircuit(effort="fast", random_state=0, **options)


def counts(rows=600, seed=0):
    """Whole numbers and labels, few enough to list every row."""
    rng = np.random.default_rng(seed)
    kind, x = rng.integers(3, size=rows), rng.poisson(60, rows)
    flag = rng.random(rows) < np.where((kind == 1) ^ (x > 60), 0.9, 0.1)
    y = x + 9 * kind + rng.poisson(4, rows)
    return pd.DataFrame({"kind": np.array(list("abc"))[kind], "flag": flag, "x": x, "y": y})


def planted(rows, noise=10, seed=0):
    """Two numbers fix most of a label. The others follow each other far more closely."""
    rng, mixing = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(3, noise))
    others = np.sin(rng.normal(size=(rows, 3)) @ mixing) + rng.normal(0, 0.1, (rows, noise))
    a, b = rng.normal(size=(2, rows))
    label = ((a > 0.3) ^ (b > -0.2)) ^ (rng.random(rows) < 0.05)
    return pd.DataFrame(others).add_prefix("noise").assign(a=a, b=b, label=label)


def accuracy(model, rows, target):
    chosen = model.predict_proba(rows, target).argmax(axis=1)
    return np.mean(np.asarray(model.categories(target))[chosen] == rows[target])


@pytest.mark.parametrize("targets", [None, ["flag"], ["y", "kind"]])
def test_rows_sum_to_one_and_to_the_answers(targets):
    model = fast(targets=targets).fit(counts())
    assert model.circuit_.leaves
    values = list("abc"), [False, True], range(130), range(160)
    grid = pd.DataFrame(itertools.product(*values), columns=["kind", "flag", "x", "y"])
    masses = np.exp(model.score_samples(grid))
    assert masses.sum() == pytest.approx(1, abs=2e-3)  # the tails go on
    given = "0 <= x < 130 and 70 < y < 160 and kind != 'a'"
    is_given = grid.eval(given)
    assert model.probability(given) == pytest.approx(masses[is_given].sum(), abs=1e-5)
    share = masses[is_given & grid.flag].sum() / masses[is_given].sum()
    assert model.probability({"flag": True}, given) == pytest.approx(share, abs=1e-5)
    assert sum(kind["weight"] for kind in model.members_) == pytest.approx(1)


@pytest.mark.parametrize("sizes", [[2] * 10, [2, 3, 2, 2, 4, 2, 3]], ids=["binary", "labels"])
def test_a_table_without_numbers_gives_an_exact_circuit(sizes):
    X = clustered(900, sizes)
    model = fast(targets=[1]).fit(X)
    codes, p = oracle.joint(model.circuit_)
    assert p.sum() == pytest.approx(1, abs=1e-9)
    np.testing.assert_allclose(np.exp(model.score_samples(codes)), p)
    assert accuracy(model, pd.DataFrame(X), 1) > np.bincount(X[:, 1]).max() / len(X) + 0.04


@pytest.mark.parametrize("targets", [None, ["job"]])
def test_threads_do_not_change_the_result(targets):
    table = people(1500)
    one, three = (fast(targets=targets, n_jobs=jobs).fit(table) for jobs in (1, 3))
    assert one.circuit_.leaves
    np.testing.assert_array_equal(one.score_samples(table), three.score_samples(table))


@pytest.mark.parametrize("targets", [["flag"], "flag", ("flag", "y"), pd.Index(["flag"])], ids=repr)
def test_a_file_keeps_the_targets(targets, tmp_path):
    (model := fast(targets=targets).fit(table := counts(200))).save(tmp_path / "m.xpc")
    loaded = xpc.load(tmp_path / "m.xpc")
    assert list(loaded.targets) == list(targets)
    assert loaded.members_ == model.members_
    for copy in (loaded, xpc.load(tmp_path / "m.xpc").fit(table)):
        np.testing.assert_array_equal(copy.score_samples(table), model.score_samples(table))


def test_bad_targets_are_refused():
    with pytest.raises(xpc.XPCError, match="flog"):
        fast(targets=["flog"]).fit(counts(50))
    with pytest.raises(xpc.XPCError, match="17 targets, and the limit is 16"):
        fast(targets=range(17)).fit(binary(100, 20))
    with pytest.raises(xpc.XPCError, match="'x'"):
        fast(targets=["x"], column_types={"x": "ignore"}).fit(counts(50))


def test_a_computed_target_stands_for_its_inputs():
    table = counts().assign(total=lambda rows: rows.x + rows.y)
    model = fast(targets=["total"]).fit(table)
    assert model.rules_ == ["total = x + y"]
    inputs = fast(targets=["x", "y"]).fit(table)
    np.testing.assert_array_equal(model.score_samples(table), inputs.score_samples(table))


@pytest.mark.parametrize("value", ["same", 2.5])
def test_a_constant_target_is_predicted(value):
    table = counts(300).assign(fixed=value)
    model = fast(targets=["fixed"]).fit(table)
    assert (model.impute(table.assign(fixed=None)).fixed == value).all()
    assert np.isfinite(model.score(table))


@pytest.mark.parametrize("gaps", [0, 0.25])
def test_a_label_and_a_number_are_both_predicted(gaps):
    table, new = counts(1500), counts(500, 1)
    table = table.mask(np.random.default_rng(0).random(table.shape) < gaps)
    model = fast(targets=["flag", "y"]).fit(table)
    errors = model.impute(new.assign(y=np.nan)).y - new.y
    assert accuracy(model, new, "flag") > 0.8
    assert errors.std() < 3  # the noise alone gives 2


def test_a_target_among_more_numbers_than_one_covariance_holds():
    table, new = planted(1500, 30), planted(500, 30, seed=1)
    assert accuracy(fast(targets=["label"]).fit(table), new, "label") > 0.65  # chance gives 0.52


def test_the_classifier_beats_a_model_without_targets():
    (X, y), (new, truth) = ((t, t.pop("label")) for t in (planted(2000), planted(1000, seed=1)))
    aimed, plain = (xpc.CircuitClassifier(fast(targets=t)).fit(X, y) for t in (None, []))
    assert (len(aimed.estimator_.targets), plain.estimator_.targets) == (1, [])
    assert aimed.estimator.targets is None
    losses = [log_loss(truth, model.predict_proba(new)) for model in (aimed, plain)]
    assert losses[0] < 0.8 * losses[1]


def test_the_command_takes_targets(command, tmp_path):
    counts(200).to_csv(rows := tmp_path / "a.csv", index=False)
    fit = "fit", rows, "-o", tmp_path / "m.xpc"
    assert command(*fit, "--effort", "fast", "--target", "flag", "--target", "y")[0] == 0
    assert list(xpc.load(tmp_path / "m.xpc").targets) == ["flag", "y"]
    for flags, message in [
        (["--target", "flog"], "flog"),
        (["--target", "y", "--model", "tree"], "--target is not an option of --model tree"),
    ]:
        status, _, err = command(*fit, *flags)
        assert (status, message in err) == (2, True)
    status, _, err = command(*fit[:3], tmp_path / "n.xpc", "--refit", fit[3], "--target", "y")
    assert (status, "--target does not go with --refit" in err) == (2, True)
