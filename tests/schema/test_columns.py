import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xpc.errors import InputError
from xpc.io.values import factorise
from xpc.schema.inference import infer_schema
from xpc.schema.schema import Schema

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def fit(values, kind=None, max_bins=16):
    """A column as it comes back from JSON, and the frequency of each of its codes."""
    types = kind and {"x": kind}
    schema, rows = infer_schema(
        pd.DataFrame({"x": values}), None, column_types=types, max_bins=max_bins
    )
    column = Schema.from_json(json.loads(json.dumps(schema.to_json(), allow_nan=False))).column(0)
    codes = rows.codes()[:, 0]
    return column, np.bincount(codes[codes >= 0], minlength=column.cardinality) / len(codes)


def locate(column, values):
    cells = factorise(np.asarray(values))
    codes, logs = column.encode(column.positions(cells))
    return codes[cells.index], logs[cells.index]


def draw(column, *arguments):
    return column.values_at(column.draw(*arguments))


def best(column, probabilities):
    return column.values_at(column.best(probabilities))


def skewed(whole):
    rng = np.random.default_rng(0)
    values = np.where(rng.random(600) < 0.4, 0, rng.lognormal(3, 0.8, 600))
    return np.rint(values).astype(int) if whole else values


def grid(column):
    """Points, their codes, and the mass that each stands for within its code."""
    if column.axis.whole:
        x = np.arange(-60_000, 60_000)
        codes, logs = locate(column, x)
        return x, codes, logs, np.exp(logs)
    edges, out = column.bins.edges, np.geomspace(1e-7, 1e10, 20_000)
    cuts = np.unique(np.concatenate([edges[0] - out, edges, edges[-1] + out, [10.0, 30.0]]))
    x = np.append((cuts[1:] + cuts[:-1]) / 2, column.bins.spikes)
    codes, logs = locate(column, x)
    return x, codes, logs, np.exp(logs) * np.append(np.diff(cuts), [1] * len(column.bins.spikes))


@pytest.mark.parametrize("whole", [False, True])
def test_density_mean_and_entropy_agree_with_integration(whole):
    column, _ = fit(skewed(whole))
    x, codes, logs, masses = grid(column)
    np.testing.assert_allclose(np.bincount(codes, masses), 1, atol=1e-6)
    np.testing.assert_allclose(np.bincount(codes, masses * x), column.means(), atol=0.01, rtol=1e-3)
    np.testing.assert_allclose(np.bincount(codes, -masses * logs), column.entropies(), atol=1e-4)
    positions, peaks = column.modes()
    values = column.values_at(positions)
    np.testing.assert_array_equal(locate(column, values)[0], np.arange(column.cardinality))
    np.testing.assert_allclose(peaks, [logs[codes == c].max() for c in range(column.cardinality)])


@pytest.mark.parametrize("whole", [False, True])
def test_selections_agree_with_integration_and_draws(whole):
    column, _ = fit(skewed(whole))
    x, codes, _, masses = grid(column)
    selection = column.select("<=", 10) & ~column.select("==", 0) | column.select(">", 30)
    inside = (x <= 10) & (x != 0) | (x > 30)
    shares = selection.shares()
    np.testing.assert_allclose(shares, np.bincount(codes, masses * inside), atol=1e-6)
    np.testing.assert_allclose(shares + (~selection).shares(), 1)
    sums = np.bincount(codes, masses * inside * x)
    np.testing.assert_allclose(column.means(selection) * shares, sums, atol=0.01, rtol=1e-3)

    rng = np.random.default_rng(1)
    asked = np.repeat(np.arange(column.cardinality), 4000)
    draws = draw(column, asked, rng)
    assert draws.dtype == skewed(whole).dtype
    assert 0 <= draws.min() <= draws.max() <= skewed(whole).max()
    hits = (draws <= 10) & (draws != 0) | (draws > 30)
    np.testing.assert_allclose(np.bincount(asked, hits) / 4000, shares, atol=0.03)
    draws = draw(column, asked[shares[asked] > 0], rng, selection)
    assert ((draws <= 10) & (draws != 0) | (draws > 30)).all()


@pytest.mark.parametrize("whole", [False, True])
def test_a_spike_has_its_own_code_and_best_is_the_training_mean(whole):
    values = skewed(whole)
    column, frequencies = fit(values)
    (code,), (log_share,) = locate(column, [0])
    assert (log_share, frequencies[code]) == (0, np.mean(values == 0))
    assert column.categories()[code] == pd.Interval(0, 0, "both")
    assert best(column, frequencies[None])[0] == pytest.approx(
        values.mean(), abs=0.5 * whole + 1e-9
    )


@pytest.mark.parametrize("values", [skewed(False), skewed(True), [2.5] * 9, [1e-300, 3e-300]])
def test_scores_fall_out_of_range_and_stay_finite(values):
    column, _ = fit(values)
    for sign in (-1, 1):
        logs = locate(column, sign * np.array([1e3, 1e4, 1e20, 1e300]))[1]
        assert np.isfinite(logs).all()
        assert (np.diff(logs) < 0).all()


def test_an_empty_stretch_and_an_outlier_score_low():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.normal(0, 1, 500), rng.normal(100, 1, 500), [1000.0]])
    column, frequencies = fit(values)
    codes, logs = locate(column, [0.0, 100.0, 30.0, 70.0, 1000.0])
    scores = logs + np.log(frequencies[codes])
    assert scores[:2].min() > -2.5
    assert scores[2:].max() < -9
    imputed = best(column, np.eye(column.cardinality)[locate(column, values)[0]])
    assert np.sqrt(np.mean((imputed - values) ** 2)) < 0.4


def test_a_point_has_a_density_but_no_mass():
    column, _ = fit(skewed(False))
    point, rng = column.select("==", 1.37), np.random.default_rng(0)
    (code,), (log_density,) = locate(column, [1.37])
    assert not point.is_empty
    assert not point.shares().any()
    expected = np.eye(column.cardinality)[code]
    np.testing.assert_allclose(point.shares(density=True), expected * np.exp(log_density))
    assert draw(column, np.array([code, code]), rng, point).tolist() == [1.37, 1.37]
    assert column.means(point)[code] == 1.37
    assert (column.select(">=", 1.37) & column.select("<=", 1.37)).shares(density=True)[code] > 0
    assert (point & column.select(">", 1.37)).is_empty


def test_whole_numbers_have_nothing_between_them():
    column, _ = fit(skewed(True))
    assert (column.select(">", 3) & column.select("<", 4)).is_empty
    assert column.select("==", 3.5).is_empty
    assert (column.select("in", [3, 4]) & ~column.select(">", 2.5)).is_empty
    far = column.select("==", 5000)
    last = np.array([far.shares().argmax()])
    assert draw(column, last, np.random.default_rng(0), far).tolist() == [5000]
    assert column.means(far)[last] == pytest.approx(5000, abs=0.05)


def test_dates_sum_to_one_over_days():
    days = np.datetime64("2020-01-01") + np.random.default_rng(0).integers(0, 100, 300)
    column, frequencies = fit(days.astype("M8[us]"))
    codes, logs = locate(column, np.datetime64("2020-01-01") + np.arange(-20_000, 20_000))
    np.testing.assert_allclose(np.bincount(codes, np.exp(logs)), 1, atol=1e-6)
    assert column.kind == "date"
    february = column.select(">=", "2020-02-01") & column.select("<", pd.Timestamp("2020-03-01"))
    assert frequencies @ february.shares() == pytest.approx(0.29, abs=0.05)
    mean = column.from_mean(frequencies @ column.means())
    assert abs(mean - pd.Series(days).mean()) < pd.Timedelta(days=1)
    assert column.categories()[0].left == pd.Timestamp(days.min())
    with pytest.raises(InputError, match="Column 'x': 'May' is not an ISO date"):
        column.select("<", "May")


@quick
@given(
    st.one_of(
        st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=40),
        st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=9),
        st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=19),
        st.lists(st.integers(2**62, 2**62 + 99), min_size=1, max_size=19),
        st.lists(st.sampled_from([-3, 0, 1, 2, 50]), min_size=1, max_size=60),
        st.lists(st.datetimes(), min_size=1, max_size=19),
    ),
    st.sampled_from([2, 3, 32]),
)
def test_any_numbers_give_a_normalised_column(values, max_bins):
    column, frequencies = fit(values, "numeric", max_bins)
    values = pd.Series(values).to_numpy()
    assert column.cardinality == len(column.categories()) <= max_bins
    below = column.select("<", values[0])
    np.testing.assert_allclose(below.shares() + (~below).shares(), 1)
    draws = draw(column, np.arange(column.cardinality).repeat(20), np.random.default_rng(0))
    draws = np.append(draws, best(column, frequencies[None]))
    assert values.min() <= draws.min() <= draws.max() <= values.max()
    for result in (
        locate(column, values)[1],
        column.entropies(),
        column.means(),
        column.modes()[1],
    ):
        assert np.isfinite(result).all()


def test_integers_beyond_floats_keep_their_last_digit():
    column, _ = fit(2**62 + np.arange(50).repeat(3))
    draws = draw(column, np.arange(column.cardinality).repeat(200), np.random.default_rng(0))
    assert set((draws - 2**62).tolist()) == set(range(50))


def test_rare_labels_share_a_code():
    labels = np.repeat([f"v{i:02}" for i in range(66)], [9] * 63 + [1, 2, 5])
    column, frequencies = fit(labels)
    assert (column.cardinality, len(column.categories())) == (64, 66)
    np.testing.assert_allclose(column.expand(frequencies[None])[0, -3:] * len(labels), [1, 2, 5])
    shares = np.array([1, 2, 5]) / 8
    assert column.entropies()[63] == pytest.approx(-shares @ np.log(shares))
    assert (column.values_at(column.modes()[0])[63], column.modes()[1][63]) == (
        "v65",
        np.log(5 / 8),
    )
    draws = draw(column, np.full(4000, 63), np.random.default_rng(0))
    np.testing.assert_allclose(np.unique(draws, return_counts=True)[1] / 4000, shares, atol=0.03)
    assert column.select("in", ["v63", "V64"]).shares()[63] == 3 / 8
    close = np.zeros((2, 64))
    close[:, [0, 63]] = [[0.4, 0.6], [0.3, 0.7]]
    assert best(column, close).tolist() == ["v00", "v65"]


def test_order_and_means_of_categories():
    column, _ = fit([1, np.nan, 3])
    assert column.categories().tolist() == column.means().tolist() == [1, 3]
    assert column.select(">", 1.5).shares().tolist() == [0, 1]
    sizes, _ = fit(pd.Categorical(["S", "L", "M"], ["S", "M", "L"], ordered=True))
    assert sizes.categories().tolist() == ["S", "M", "L"]
    assert sizes.select("<=", "M").shares().tolist() == [1, 1, 0]
    jobs, _ = fit(["clerk", "nurse"])
    with pytest.raises(InputError, match="Did you mean 'nurse'"):
        jobs.select("==", "nurce")
    with pytest.raises(InputError, match="no order"):
        jobs.select("<", "nurse")
    with pytest.raises(InputError, match="no mean"):
        jobs.means()
