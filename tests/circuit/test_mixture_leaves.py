"""Mixtures of Gaussians against enumeration of every whole number, and fine integration."""

import functools
import itertools
import operator
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import xlogy
from scipy.stats import chisquare, multivariate_normal

import xpc
from xpc import col
from xpc.circuit.leaves.block_box import BlockBox

NUMBERS = ["x", "y", "z"]


def counts_table(rows=1500, seed=0):
    """Three related whole numbers, one with a spike, and a label that shifts them."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(2, size=rows)
    x = rng.normal(4 * kind, 3)
    y = 0.8 * x + rng.normal(size=rows) * 2
    z = np.where(rng.random(rows) < 0.3, 1, x - y / 2 + rng.normal(size=rows) * 1.5)
    numbers = pd.DataFrame({"x": x, "y": y, "z": z}).round().astype(int)
    return numbers.assign(kind=np.array(["a", "b"])[kind])


class Enumerated:
    """The joint distribution of a lone mixture's fine codes, from its parameters by SciPy."""

    def __init__(self, model):
        (leaf,), self.values = model.circuit_.leaves, {"kind": np.array(["a", "b"])}
        parts, (gaussians,) = leaf.components, leaf.components.gaussians
        columns, steps = model._model.schema.all_columns, leaf.layout.steps
        for column in columns[:3]:
            edges, atoms = column.lattice.edges, column.lattice.atoms
            self.values[column.name] = np.concatenate([edges[:-1] + 0.5, atoms, [-1e9, 1e9]])
        self.joint = np.zeros([len(self.values[name]) for name in [*NUMBERS, "kind"]])
        for k, weight in enumerate(parts.weights):
            tables = np.split(parts.tables[k], leaf.layout.starts[1:-1])
            for on in itertools.product([True, False], repeat=3):
                chosen, part = np.flatnonzero(on), np.ones(())
                if len(chosen):
                    grid = np.stack(np.indices(steps[chosen]), -1)
                    covariance = gaussians.covariances[k][np.ix_(chosen, chosen)]
                    part = multivariate_normal(gaussians.means[k, chosen], covariance).pdf(grid)
                part = part.reshape([steps[j] if on[j] else 1 for j in range(3)] + [1]) * tables[3]
                for j in range(3):
                    own = tables[j][:1] if on[j] else tables[j][1:]
                    part = part * own.reshape([-1] + [1] * (3 - j))
                places = (slice(steps[j]) if on[j] else slice(steps[j], None) for j in range(3))
                self.joint[*places] += weight * part
        names = [*NUMBERS, "kind"]
        self.x, self.y, self.z, self.kind = np.ix_(*(self.values[name] for name in names))

    def mass(self, mask):
        return np.sum(self.joint * mask)


@pytest.fixture(scope="module")
def model():
    types = dict.fromkeys(NUMBERS, "numeric")
    options = {"min_samples_leaf": 400, "column_types": types, "random_state": 0}
    return xpc.XPC(leaves="gaussian", **options).fit(counts_table())


@pytest.fixture(scope="module")
def oracle(model):
    return Enumerated(model)


def test_the_example_has_several_components_and_an_atom(model, oracle):
    assert model.circuit_.leaves[0].n_parts > 1
    assert 1 in model._model.schema.column(2).lattice.atoms
    assert oracle.joint.sum() == pytest.approx(1, abs=1e-7)


EVENTS = [
    ("x > 2", lambda o: o.x > 2),
    ("x > 2 and y <= 1", lambda o: (o.x > 2) & (o.y <= 1)),
    ("x > 2 and y <= 3 and 0 < z < 4", lambda o: (o.x > 2) & (o.y <= 3) & (o.z > 0) & (o.z < 4)),
    (
        "x == 3 and y in (0, 2, 5) and z != 1",
        lambda o: (o.x == 3) & np.isin(o.y, [0, 2, 5]) & (o.z != 1),
    ),
    ("z == 1 and kind == a and y < 0", lambda o: (o.z == 1) & (o.kind == "a") & (o.y < 0)),
    ("x < -3 or (y > 5 and kind == b)", lambda o: (o.x < -3) | ((o.y > 5) & (o.kind == "b"))),
]


@pytest.mark.parametrize(("event", "mask"), EVENTS, ids=[event for event, _ in EVENTS])
def test_events(model, oracle, event, mask, monkeypatch):
    mask, error = mask(oracle), 1e-6
    mass = oracle.mass(mask)
    if event.count("and") > 1 and "==" not in event:  # three ranges take quasi-random points
        assert model.probability(event) == pytest.approx(mass, abs=5e-4)
        model.probability("x > 0")  # a leaf remembers its last box
        monkeypatch.setattr("xpc.circuit.leaves.block_box._FEWEST_POINTS", 1 << 18)
        error = 5e-5
    assert model.probability(event) == pytest.approx(mass, abs=error / 10)
    is_b = oracle.mass(mask & (oracle.kind == "b")) / mass
    assert model.probability({"kind": "b"}, event) == pytest.approx(is_b, abs=error)
    assert model.distribution("kind", event)["b"] == pytest.approx(is_b, abs=error)
    inner = f"({event}) and -6 <= y <= 8"
    mask = mask & (oracle.y >= -6) & (oracle.y <= 8)
    mean = oracle.mass(mask * oracle.y) / oracle.mass(mask)
    assert model.expectation("y", inner) == pytest.approx(mean, abs=error if error < 1e-5 else 1e-3)


@pytest.mark.parametrize("seen", list(itertools.product([True, False], repeat=4)))
def test_rows_with_any_gaps(model, oracle, seen):
    rows = counts_table(4, seed=1).astype(object).mask(np.tile(np.logical_not(seen), (4, 1)))
    scores, marginals = model.score_samples(rows), model.marginals(rows)
    quantiles, filled = model.predict_quantiles(rows, "y", [0.1, 0.5]), model.impute(rows)
    for at, row in rows.iterrows():
        masks = {name: getattr(oracle, name) == value for name, value in row.dropna().items()}
        given = oracle.joint
        for name in masks.keys() - {"y"}:
            given = given * masks[name]
        of_y = given.sum(axis=(0, 2, 3))
        order = np.argsort(oracle.values["y"])
        rungs = np.searchsorted(np.cumsum(of_y[order]) / of_y.sum(), [0.1, 0.5])
        assert quantiles[at].tolist() == oracle.values["y"][order][rungs].tolist()
        given = given * masks.get("y", True)
        assert scores[at] == pytest.approx(np.log(given.sum()), abs=1e-6)
        given, y = given / given.sum(), oracle.values["y"]
        np.testing.assert_allclose(marginals["kind"][at], given.sum(axis=(0, 1, 2)), atol=1e-6)
        bins = np.searchsorted([own.left for own in model.categories("y")[1:]], y, "right")
        np.testing.assert_allclose(
            marginals["y"][at], np.bincount(bins, given.sum((0, 2, 3))), atol=1e-6
        )
        assert abs(filled.y[at] - given.sum((0, 2, 3)) @ y.clip(-30, 30)) < 0.51


def test_mutual_information_of_bins(model, oracle):
    joint = oracle.joint.sum(axis=(2, 3))
    for axis, name in enumerate("xy"):
        lefts = [own.left for own in model.categories(name)[1:]]
        marks = np.eye(len(lefts) + 1)[np.searchsorted(lefts, oracle.values[name], "right")]
        joint = joint @ marks if axis else marks.T @ joint
    expected = xlogy(joint, joint / np.outer(joint.sum(axis=1), joint.sum(axis=0))).sum()
    assert model.mutual_information("x", "y") == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("event", "mask"), [(None, lambda o: True), *EVENTS[2:]])
def test_samples_follow_the_model(model, oracle, event, mask):
    drawn, given = model.sample(20_000, event, random_state=0), oracle.joint * mask(oracle)
    edges = [[-np.inf, -1.5, 0.5, 1.5, 3.5, np.inf]] * 3
    found = np.histogramdd(drawn[NUMBERS].to_numpy(), edges)[0].ravel()
    points = np.stack(np.broadcast_arrays(oracle.x, oracle.y, oracle.z), -1).reshape(-1, 3)
    expected = np.histogramdd(points, edges, weights=given.sum(axis=3).ravel())[0].ravel()
    expected, is_full = expected / expected.sum() * len(drawn), expected / expected.sum() > 5e-4
    assert not found[expected == 0].any()
    assert chisquare(found[is_full], expected[is_full], sum_check=False).pvalue > 1e-3


def test_drawn_fills_follow_the_posterior(model, oracle):
    rows = pd.DataFrame({"x": [4] * 20_000, "y": np.nan, "z": np.nan, "kind": "b"})
    drawn = model.impute(rows, "sample", random_state=0)
    given = (oracle.x == 4) & (oracle.kind == "b")
    share = oracle.mass(given & (oracle.y > 3) & (oracle.z > 2)) / oracle.mass(given)
    assert ((drawn.y > 3) & (drawn.z > 2)).mean() == pytest.approx(share, abs=0.01)


def test_the_default_model_integrates_to_one_and_agrees_with_its_density():
    rng = np.random.default_rng(0)
    count = rng.poisson(60, 1000)
    table = pd.DataFrame({"count": count, "size": count / 10 + rng.gamma(3, 0.1, 1000)})
    model = xpc.AutoCircuit(effort="fast", random_state=0).fit(table)
    assert model.circuit_.leaves
    # The density is even between these cuts, but in the tails, which get many.
    size, far = model._model.schema.column(1), np.geomspace(1e-3, 1e3, 300)
    edges = size.lattice.edges
    cuts = np.unique([*edges, *size.bins.edges, 6.4, *(edges[0] - far), *(edges[-1] + far)])
    middles, counts = cuts[:-1] / 2 + cuts[1:] / 2, np.arange(-20, 140)
    grid = pd.DataFrame(
        {"count": counts.repeat(len(middles)), "size": np.tile(middles, len(counts))}
    )
    masses = np.exp(model.score_samples(grid)) * np.tile(np.diff(cuts), len(counts))
    is_inside = col("count").between(-20, 139)
    assert masses.sum() == pytest.approx(model.probability(is_inside), abs=1e-6)
    assert model.probability(is_inside) > 0.999
    event = is_inside & (col("count") > 58) & (col("size") < 6.4)
    chosen = (grid["count"] > 58) & (grid["size"] < 6.4)
    assert model.probability(event) == pytest.approx(masses[chosen].sum(), abs=1e-6)
    whole = pd.DataFrame({"count": np.arange(-20_000, 20_000), "size": np.nan})
    assert np.exp(model.score_samples(whole)).sum() == pytest.approx(1, abs=1e-6)


def test_ranges_on_many_related_numbers_are_near_or_say_so(monkeypatch):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(2000, 7)) @ rng.normal(size=(7, 7))
    model = xpc.XPC(leaves="gaussian", min_samples_leaf=2000).fit(table)
    event = " and ".join(f"{j} > -1" for j in range(7))
    drawn = model.sample(200_000, random_state=0)
    drawn = drawn[(drawn > -1).all(axis=1)]
    assert model.probability(event) == pytest.approx(len(drawn) / 200_000, abs=0.003)
    within = model.sample(20_000, event, random_state=0)
    np.testing.assert_allclose(within.mean(axis=0), drawn.mean(axis=0), atol=0.08)
    assert model.expectation(3, event) == pytest.approx(drawn[:, 3].mean(), abs=0.08)
    for name in ("MAX_POINTS", "_FEWEST_POINTS", "_USUAL_POINTS"):
        monkeypatch.setattr(f"xpc.circuit.leaves.block_box.{name}", 1)
    for _ in range(2):
        with pytest.warns(xpc.XPCWarning, match="relative error of about"):
            model.probability(event.replace("-1", "0"))


def test_an_event_on_hundreds_of_columns_keeps_its_log_probability():
    rng = np.random.default_rng(0)
    labels = pd.DataFrame(rng.integers(20, size=(1000, 400))).add_prefix("c")
    table = labels.astype("category").assign(x=rng.normal(size=1000))
    table["y"] = table.x + rng.normal(size=1000)
    model = xpc.XPC(leaves="gaussian", min_samples_leaf=1000).fit(table)
    event = functools.reduce(operator.and_, (col(name).isin([0, 1]) for name in labels))
    expected = np.log((labels < 2).mean()).sum()
    assert model.log_probability(event) == pytest.approx(expected, rel=0.01)


def test_a_box_is_integrated_once_for_its_mass_and_its_draws(model, monkeypatch):
    integrated, masses = [], BlockBox.masses
    monkeypatch.setattr(BlockBox, "masses", lambda box: integrated.append(box) or masses(box))
    event = "x > 1 and y <= 4 and z > 0"
    chance, count = model.probability(event), len(integrated)
    drawn = model.sample(50, event, random_state=0)
    assert len(integrated) == count > 0
    copy = pickle.loads(pickle.dumps(model))
    assert copy.probability("x > 1 and y <= 4 and z > 1") < chance == copy.probability(event)
    pd.testing.assert_frame_equal(copy.sample(50, event, random_state=0), drawn)


def test_counts_add_up_and_survive_a_file(model, tmp_path):
    first, second = counts_table(300, 1), counts_table(300, 2)
    together = model.refit(pd.concat([first, second]))
    doubled = model.refit(first, np.full(300, 2))
    assert together.circuit_.leaves[0].components.masses.sum() == pytest.approx(600)
    assert doubled.score(first) == pytest.approx(model.refit(pd.concat([first] * 2)).score(first))
    shifted = first.assign(x=first.x + 2)
    assert model.refine(shifted, max_iter=3).score(shifted) > model.score(shifted) + 0.2
    together.save(tmp_path / "m.xpc")
    loaded = xpc.load(tmp_path / "m.xpc")
    assert np.array_equal(loaded.score_samples(first), together.score_samples(first))
