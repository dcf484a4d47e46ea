"""Gaussians by hand, and the operations on circuits that have leaves."""

import numpy as np
import pandas as pd
import pytest
from examples import people
from scipy.stats import kstest, norm

import xpc
from xpc import Categorical, Gaussian, Product, Sum
from xpc.circuit.scalar import count_parameters
from xpc.errors import InputError

WEIGHTS, RAIN = np.array([0.7, 0.3]), np.array([0.1, 0.8])
NORMALS = norm([22, 14], [4, 0.3])
ROWS = pd.DataFrame({"rain": [0, 1, None, 1, 0], "degrees": [20, 14.2, 13.9, None, -500]})


def weather():
    days = zip(RAIN, NORMALS.mean(), NORMALS.std(), strict=True)
    days = [
        Product([Categorical("rain", [1 - p, p]), Gaussian("degrees", *own)]) for p, *own in days
    ]
    return xpc.from_nodes(Sum(days, WEIGHTS))


@pytest.fixture(scope="module")
def learned():
    table = people(400)
    model = xpc.AutoCircuit(effort="fast", random_state=0).fit(table)
    assert model.circuit_.leaves
    return model, table


def test_scores_are_the_normal_density(tmp_path):
    rain, degrees = (ROWS[[name]].to_numpy(float) for name in ROWS)
    logs = np.nan_to_num([np.log(rain * RAIN + (1 - rain) * (1 - RAIN)), NORMALS.logpdf(degrees)])
    expected = np.logaddexp.reduce(logs.sum(axis=0) + np.log(WEIGHTS), axis=1)
    weather().save(tmp_path / "m.xpc")
    for model in (weather(), xpc.load(tmp_path / "m.xpc"), xpc.from_nodes(weather().to_nodes())):
        np.testing.assert_allclose(model.score_samples(ROWS), expected, rtol=1e-10)


def test_events_means_and_draws():
    model, given = weather(), WEIGHTS * RAIN / (WEIGHTS @ RAIN)
    for cut in (5, 13.77, 14.3, 21, 30.1):
        found = model.probability(xpc.col("degrees") < cut, {"rain": 1})
        assert found == pytest.approx(given @ NORMALS.cdf(cut), abs=1e-6)
    assert model.expectation("degrees", {"rain": 1}) == pytest.approx(given @ NORMALS.mean(), 1e-6)
    assert model.impute(ROWS)["degrees"][3] == pytest.approx(given @ NORMALS.mean(), 1e-6)
    shares = WEIGHTS * NORMALS.pdf(13.9)
    expected = shares @ RAIN / shares.sum()
    assert model.predict_proba(ROWS, "rain")[2, 1] == pytest.approx(expected, abs=1e-9)
    assert model.probability({"rain": 1}, {"degrees": 13.9}) == pytest.approx(expected, rel=1e-9)
    drawn = model.sample(3000, {"rain": 1}, random_state=0)["degrees"]
    assert kstest(drawn, lambda x: NORMALS.cdf(x[:, None]) @ given).pvalue > 1e-3


def test_ranges_of_eight_gaussians_of_any_scale():
    normals = norm(100.0 * np.arange(8), 2.0 ** np.arange(-5, 3))
    leaves = [*map(Gaussian, [0] * 8, normals.mean(), normals.std())]
    model = xpc.from_nodes(Sum(leaves, [1 / 8] * 8))
    for cut in normals.ppf(np.random.default_rng(0).uniform(0.1, 0.3, 8)):
        found = model.probability(xpc.col(0) < cut)
        assert found == pytest.approx(normals.cdf(cut).mean(), abs=1e-6)


def test_a_refit_moves_a_gaussian_and_its_steps():
    x = np.random.default_rng(0).normal(1000, 50, (2000, 1))
    model = xpc.from_nodes(Gaussian(0, 900, 1)).fit(x[:500]).partial_fit(x[500:])
    leaf = model.to_nodes()
    assert (leaf.mean, leaf.std) == pytest.approx((x.mean(), x.std()), rel=1e-4)
    expected = norm.cdf(1020, leaf.mean, leaf.std)
    assert model.probability(xpc.col(0) < 1020) == pytest.approx(expected, abs=1e-6)


def test_em_and_pruning_find_two_bumps():
    x = np.random.default_rng(0).normal([-3, 3], 1, (500, 2)).reshape(-1, 1)
    start = xpc.from_nodes(Sum([Gaussian(0, mean, 2) for mean in (-1, 1, 40, 50)], [0.25] * 4))
    for model in (start.refine(x), start.prune(x, 0.5)):
        means = [leaf.mean for leaf in model.to_nodes().children]
        assert means[:2] == pytest.approx([-3, 3], abs=0.1)
    assert len(means) == 2


@pytest.mark.parametrize(
    ("root", "message"),
    [
        (Gaussian(0, 0, 0), "std of the Gaussian on column 0"),
        (Gaussian(0, 1e6, 1e-6), "std .* from 0.001"),
        (Gaussian("a", np.nan, 1), "mean of the Gaussian on column 'a'"),
        (Gaussian(0, "1", 1), "mean"),
        (Gaussian(0.5, 0, 1), "position from 0"),
        (Sum([Gaussian(0, 0, 1), Categorical(0, [1])], [0.5, 0.5]), "must be Gaussians"),
    ],
)
def test_mistakes_are_named(root, message):
    with pytest.raises(InputError, match=message):
        xpc.from_nodes(root)


def test_learned_leaves_pass_through_nodes(learned):
    model, table = learned
    again = xpc.from_nodes(model.to_nodes())
    np.testing.assert_allclose(again.score_samples(table), model.score_samples(table), rtol=1e-9)


def test_a_gaussian_can_replace_the_bins_of_a_learned_column():
    table = people(200, gaps=0)[["job", "age"]]
    job = xpc.ChowLiuTree(column_types={"age": "numeric"}).fit(table).to_nodes().children[0]
    model = xpc.from_nodes(Product([job.children[0], Gaussian("age", 30, 2)]))
    found = model.score_samples(pd.DataFrame({"job": ["cook"], "age": [31.5]}))
    assert found == pytest.approx(norm.logpdf([31.5], 30, 2))


def test_learned_leaves_are_pruned(learned, tmp_path):
    model, table = learned
    model.prune(table, 0.4).save(tmp_path / "m.xpc")
    pruned, fresh = xpc.load(tmp_path / "m.xpc"), people(400, seed=1)
    assert count_parameters(pruned.circuit_) <= 0.4 * count_parameters(model.circuit_)
    assert pruned.score(fresh) > 1.02 * model.score(fresh)
    strange = fresh[:1].assign(height=20.0, age=400)
    assert pruned.score(strange) > model.score(strange) - 5


def test_marginal_map_of_labels_beside_numbers(learned):
    model, table = learned
    rows = table[:20].assign(job=None, member=None, gain=np.nan)
    filled = model.most_likely(rows, columns=["job", "member"])
    cases = [
        {"job": job, "member": own} for job in model.categories("job") for own in (True, False)
    ]
    scores = [model.score_samples(rows.assign(**case)) for case in cases]
    np.testing.assert_allclose(model.score_samples(filled), np.max(scores, axis=0))
    with pytest.raises(xpc.NotTractableError, match=r"'gain'.*approximate=True"):
        model.most_likely(rows, columns=["job", "gain"])
    guessed = model.most_likely(rows, True, columns=["job", "gain"])
    assert guessed[["job", "gain"]].notna().all(axis=None)
    assert guessed["member"].isna().all()
    assert model.most_likely(table, True).notna().all(axis=None)


def test_only_dot_holds_gaussians(learned, tmp_path):
    weather().export(tmp_path / "m.dot")
    assert "degrees\\nGaussian(14, 0.3)" in (tmp_path / "m.dot").read_text()
    learned[0].export(tmp_path / "m.dot")
    assert "height" in (tmp_path / "m.dot").read_text()
    for suffix in (".psdd", ".vtree"):
        with pytest.raises(xpc.NotTractableError, match="Gaussian leaves"):
            weather().export(tmp_path / f"m{suffix}")
    with pytest.raises(xpc.NotTractableError, match="Gaussian leaves"):
        weather().multiply(weather())
