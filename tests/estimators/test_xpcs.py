"""The learners do what the XPC paper says."""

import itertools

import numpy as np
import oracle
import pytest
from examples import VARIANTS, binary, clustered, with_missing
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.special import xlogy

import xpc
from xpc.kernels.circuit.graph import PRODUCT, SUM, TREE
from xpc.kernels.rows.packing import pack_binary
from xpc.kernels.trees.orderings import order_greedily
from xpc.learn import trees
from xpc.learn.training import Training


def information(X, weights=None):
    matrix = np.zeros((X.shape[1], X.shape[1]))
    for a, b in itertools.combinations(range(X.shape[1]), 2):
        matrix[a, b] = matrix[b, a] = oracle.mutual_information(X[:, a], X[:, b], weights)
    return matrix


def best_total(matrix):
    return 10 * (len(matrix) - 1) - minimum_spanning_tree(np.triu(10 - matrix, 1)).sum()


def links(structure, node):
    slots = structure.slots[structure.slots_of(node)]
    return [(column, slots[parent, 0]) for column, parent, _ in slots if parent >= 0]


def leaves(circuit):
    """The trees of the S-regions, which come first."""
    structure = circuit.structure
    last = [structure.children_of(n)[-1] for n in np.flatnonzero(structure.nodes[:, 0] == PRODUCT)]
    return [node for node in last if structure.nodes[node, 0] == TREE]


def weight_of(circuit, node):
    return oracle.tree_tables(circuit.structure, circuit.counts, node)[0][2].sum()


@given(
    st.lists(st.sampled_from([2, 2, 3, 7]), min_size=2, max_size=14),
    st.sampled_from([None, "whole", "real"]),
    st.sampled_from([30, 700]),
)
def test_the_tree_has_the_most_mutual_information(sizes, kind, count):
    X, rng = clustered(count, sizes), np.random.default_rng(0)
    weights = {None: None, "whole": rng.integers(1, 900, count), "real": 9 * rng.random(count)}[
        kind
    ]
    structure = (
        xpc.ChowLiuTree(weight_type="counts").fit(X, sample_weight=weights).circuit_.structure
    )
    matrix = information(X, weights)
    found = sum(matrix[link] for link in links(structure, 0))
    assert found == pytest.approx(best_total(matrix), abs=1e-5 if kind == "real" else 1e-10)


@given(st.integers(0, 10**6), st.sampled_from([20, 300]))
def test_no_best_link_is_skipped_among_rare_and_common_columns(seed, count):
    rng = np.random.default_rng(seed)
    X = rng.random((count, 40)) < rng.choice([0.01, 0.05, 0.5, 0.97], 40)
    X = (X ^ (X[:, rng.permutation(40)] & (rng.random(40) < 0.5))).astype(int)
    matrix, structure = information(X), xpc.ChowLiuTree().fit(X).circuit_.structure
    found = sum(matrix[link] for link in links(structure, 0))
    assert found == pytest.approx(best_total(matrix), abs=1e-10)


def test_a_tree_over_many_columns_and_rows_is_the_best():
    X = binary(70_000, 34)
    matrix, structure = information(X), xpc.ChowLiuTree().fit(X).circuit_.structure
    assert sum(matrix[link] for link in links(structure, 0)) == pytest.approx(best_total(matrix))


@pytest.mark.parametrize(("count", "width"), [(40, 300), (3000, 530), (140_000, 260)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_pairs_of_wide_sparse_tables_are_counted_exactly(count, width, is_weighted):
    rng = np.random.default_rng(0)
    X = rng.random((count, width), np.float32) < rng.choice(
        [0.003, 0.04, 0.5, 0.98], width, p=[0.6, 0.3, 0.05, 0.05]
    )
    weights = rng.integers(1, 6, count).astype(float) if is_weighted else None
    training = Training(pack_binary(X), weights, np.zeros(width, bool))
    weighed = X * training.row_weights[:, None].astype(np.float32)
    both, total = (weighed.T @ X.astype(np.float32)).astype(float), training.total_weight
    ones = both.diagonal()
    cells = both, ones - both, ones[:, None] - both, total - ones - ones[:, None] + both
    spread = xlogy(ones, ones) + xlogy(total - ones, total - ones)
    gains = sum(xlogy(own, own) for own in cells) + xlogy(total, total) - spread - spread[:, None]
    found = trees.information(training.sample, training.whole(), by_weight=True)
    np.testing.assert_allclose(found, np.tril(gains, -1), rtol=1e-6, atol=1e-7)


def test_alpha_is_added_to_each_cell():
    model = xpc.ChowLiuTree(alpha=0.5).fit(np.array([[0, 0]] * 3 + [[1, 1]] * 2 + [[1, 0]]))
    assert np.exp(model.score_samples([[0, 1]])) == pytest.approx(3.5 / 7 * 0.5 / 4)


def test_zero_information_still_gives_a_tree():
    X = oracle.assignments([2, 2, 2])
    np.testing.assert_allclose(np.exp(xpc.ChowLiuTree().fit(X).score_samples(X)), 1 / 8)


@given(st.integers(1, 3), st.integers(2, 8), st.integers(5, 90), st.integers(4, 60), st.booleans())
def test_regions_keep_to_the_options(length, arity, least, most, structured):
    arity = min(arity, 2**length)
    options = {"conjunction_length": length, "arity": arity, "min_samples_leaf": least}
    model = xpc.XPC(**options, max_regions=most, deterministic=False, structured=structured)
    circuit = model.set_params(random_state=0).fit(binary(900, 12)).circuit_
    kinds, sizes = circuit.structure.nodes.T
    weights = [weight_of(circuit, node) for node in leaves(circuit)]
    assert sum(weights) == 900
    assert min(weights) >= least
    assert sizes[kinds == SUM].max() <= arity
    assert np.sum(kinds == TREE) <= most
    assert sizes[circuit.structure.children_of(circuit.structure.root - 1)[0]] == length


def test_the_remainder_allows_assignments_that_were_not_seen():
    X = binary(400, 5)
    X[:, 1] = X[:, 0]
    model = xpc.XPC(ordering=[0, 1], min_samples_leaf=20, random_state=0).fit(X)
    assert model.circuit_.is_deterministic
    assert -20 < model.score([[0, 1, np.nan, np.nan, np.nan]]) < -8


def test_indicators_are_smoothed_inside_the_trees_unless_deterministic():
    circuit = (
        xpc.XPC(deterministic=False, min_samples_leaf=50, random_state=0).fit(binary()).circuit_
    )
    for node in leaves(circuit):
        wrong = 0.01 / (weight_of(circuit, node) + 0.02)
        for *_, emission in oracle.tree_tables(circuit.structure, circuit.probabilities, node):
            np.testing.assert_allclose(emission, [[1 - wrong, wrong], [wrong, 1 - wrong]])


def test_the_shared_tree_maximises_the_unweighted_sum_of_information():
    X = binary(600, 9, seed=3)
    model = xpc.XPC(conjunction_length=1, structured=True, ordering=[4], min_samples_leaf=10).fit(X)
    matrix = sum(information(X[X[:, 4] == value]) for value in (0, 1))
    first, second = (links(model.circuit_.structure, node) for node in leaves(model.circuit_))
    assert first == second
    free = np.delete(np.delete(matrix, 4, 0), 4, 1)
    assert sum(matrix[link] for link in first) == pytest.approx(best_total(free), rel=1e-6)


def test_the_greedy_ordering_takes_a_hub_then_its_partners():
    matrix, expected = information(binary(500, 9)), []
    while len(expected) < 9:
        free = [column for column in range(9) if column not in expected]
        hub = max(free, key=lambda column: matrix[column].sum())
        expected += [hub, *sorted(set(free) - {hub}, key=lambda column: -matrix[hub, column])[:2]]
    sizes = xpc.ChowLiuTree().fit(binary(5, 9)).circuit_.structure.cardinalities
    assert order_greedily(np.tril(matrix).astype("f4"), sizes, 3, 9).tolist() == expected


def test_a_copied_column_does_not_end_growth_along_an_ordering():
    X = binary(400, 6)
    X[:, 1] = 1 - X[:, 0]
    model = xpc.XPC(conjunction_length=1, structured=True, ordering=[0, 1, 2], min_samples_leaf=10)
    assert len(leaves(model.fit(X).circuit_)) == 4
    assert model.circuit_.is_structured
    assert model.circuit_.is_deterministic


def test_the_root_is_drawn_again_until_it_splits():
    X = np.zeros((200, 60), int)
    X[::2, 17] = 1
    for seed in range(5):
        model = xpc.XPC(conjunction_length=1, min_samples_leaf=50, random_state=seed).fit(X)
        assert len(leaves(model.circuit_)) == 2


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_ensemble_beats_a_tree_on_held_out_rows(variant):
    train, test = np.split(binary(8000, 14), 2)
    ensemble = xpc.EXPC(n_estimators=10, random_state=0, **variant).fit(train)
    assert ensemble.score(test) > xpc.ChowLiuTree().fit(train).score(test) + 0.05


def test_identical_members_draw_a_warning_unless_bagged():
    model = xpc.EXPC(n_estimators=2, conjunction_length=1, structured=True, random_state=0)
    with pytest.warns(xpc.XPCWarning, match="same circuit"):
        model.fit(binary())
    circuit = model.set_params(bootstrap=True).fit(binary()).circuit_
    first, second = (circuit.counts[circuit.structure.parameters_of(n)] for _, n in circuit.members)
    assert first.sum() == second.sum() == 400
    assert not np.array_equal(first, second)


@pytest.mark.parametrize(
    "options",
    [
        {"conjunction_length": 0},
        {"conjunction_length": 9},
        {"conjunction_length": 1.5},
        {"arity": 1},
        {"arity": 5},
        {"min_samples_leaf": 0},
        {"max_regions": 10**6},
        {"alpha": -1},
        {"alpha": 0},
        {"alpha": float("nan")},
        {"deterministic": "no"},
        {"ordering": "best"},
        {"ordering": 3},
        {"ordering": [0, 0]},
        {"ordering": []},
        {"n_estimators": 0},
        {"n_jobs": 0},
        {"random_state": -1},
        {"handle_unknown": "skip"},
        {"max_bins": 1},
    ],
    ids=str,
)
def test_an_impossible_option_is_named(options):
    with pytest.raises(xpc.XPCError, match=next(iter(options))):
        xpc.EXPC(**options).fit(binary())


def test_verbose_shows_progress_on_standard_error(capsys):
    xpc.EXPC(n_estimators=3, verbose=True).fit(binary())
    printed = capsys.readouterr()
    assert "Fitting members" in printed.err
    assert printed.out == ""


@pytest.mark.parametrize("deterministic", [True, False])
def test_many_members_score_as_enumeration_does_on_any_threads(deterministic):
    X = binary(5000, 7)
    model = xpc.EXPC(n_estimators=23, deterministic=deterministic, random_state=0).fit(X)
    alone, *shared = (model.set_params(n_jobs=jobs).score_samples(X) for jobs in (1, 2, 16))
    assert all(np.array_equal(alone, scores) for scores in shared)
    every_row, expected = oracle.joint(model.circuit_)
    np.testing.assert_allclose(np.exp(model.score_samples(every_row)), expected, rtol=1e-9)


@pytest.mark.parametrize("deterministic", [True, False])
def test_repeated_rows_score_as_they_do_once(deterministic):
    X = with_missing(binary(500, 7))
    model = xpc.XPC(min_samples_leaf=20, deterministic=deterministic, random_state=0).fit(X)
    order = np.random.default_rng(0).integers(len(X), size=5000)
    np.testing.assert_allclose(model.score_samples(X[order]), model.score_samples(X)[order], 1e-14)


def test_a_lone_row_may_hold_gaps_and_unknown_values():
    model = xpc.XPC(min_samples_leaf=20, random_state=0).fit(X := binary(500, 7))
    rows = X[:3].astype(float)
    rows[0, 2], rows[1, 3] = np.nan, 2
    with pytest.warns(xpc.XPCWarning):
        alone = [model.score_samples(row[None])[0] for row in rows]
    with pytest.warns(xpc.XPCWarning):
        np.testing.assert_allclose(alone, model.score_samples(rows), 1e-14)
