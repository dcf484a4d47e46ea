import itertools

import examples
import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import entr, rel_entr

import xpc
from xpc.circuit.evaluate import count_rows
from xpc.errors import InputError
from xpc.inference import information, overlap
from xpc.inference.information import entropy, kl_divergence
from xpc.inference.pairwise import mutual_informations
from xpc.kernels.circuit.graph import PRODUCT, SUM, TREE
from xpc.kernels.rows.packing import pack_codes

seeds = st.integers(0, 10**6)
SIZES = [2, 3, 2, 4, 2, 3]
DETERMINISTIC = ["tree", "greedy", "random", "random-vtree"] + [
    f"xpc-deterministic-{kind}" for kind in ("structured", "not_structured")
]


def by_passes(query, *circuits):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(information, "MAX_ENUMERATED", 0)
        return query(*circuits)


def true_entropy(circuit):
    return pytest.approx(entr(oracle.joint(circuit)[1]).sum(), abs=1e-10)


def true_kl(p, q):
    return pytest.approx(rel_entr(oracle.joint(p)[1], oracle.joint(q)[1]).sum(), abs=1e-10)


def on_one_vtree(vtree_seed, seed, zeros):
    """Sums that cut a column's values, and products that skip vtree levels, with shared nodes."""
    layout, rng = np.random.default_rng(vtree_seed), np.random.default_rng(seed)
    sizes, nodes, made = layout.choice([2, 2, 3, 4, 1], 5), [], {}
    order, cuts = layout.permutation(5).tolist(), layout.random(5)

    def weights(allowed):
        drawn = (rng.random(len(allowed)) + 0.1) * (rng.random(len(allowed)) >= zeros) * allowed
        drawn[rng.choice(np.flatnonzero(allowed))] += 0.1
        return list(drawn / drawn.sum())

    def parts(low, high, always=False):
        if high - low == 1 or not (always or rng.random() < 0.3):
            return [(low, high)]
        middle = low + 1 + int(np.argmax(cuts[low + 1 : high]))
        return parts(low, middle) + parts(middle, high)

    def grow(low, high, box):
        key = low, high, tuple(tuple(box[column]) for column in order[low:high])
        if key in made and rng.random() < 0.7:
            return made[key]
        column = order[rng.integers(low, high)]
        if box[column].sum() > 1 and rng.random() < 0.5:
            side = np.where(box[column], rng.integers(3, size=sizes[column]), -1)
            boxes = [{**box, column: side == s} for s in np.unique(side[side >= 0])]
            node = SUM, [grow(low, high, b) for b in boxes], weights(np.ones(len(boxes)))
        elif high - low == 1:
            node = TREE, [(column, -1, 0)], weights(box[column])
        else:
            factors = [grow(*part, box) for part in parts(low, high, always=True)]
            node = PRODUCT, rng.permutation(factors).tolist()
        nodes.append(node)
        made[key] = len(nodes) - 1
        return made[key]

    grow(0, 5, {column: np.ones(size, bool) for column, size in enumerate(sizes)})
    return examples.build(sizes, nodes)


@pytest.mark.parametrize("name", DETERMINISTIC)
@pytest.mark.parametrize("sizes", [[2] * 8, SIZES])
def test_a_learned_model_against_its_refit_and_a_tree(name, sizes, tmp_path):
    X, other = (examples.clustered(300, sizes, seed) for seed in (0, 1))
    model = examples.learners()[name].fit(X)
    model.refit(other).save(tmp_path / "refit.xpc")
    p = model.circuit_
    assert by_passes(entropy, p) == true_entropy(p)
    sparse = p.with_counts(count_rows(p, pack_codes(other[:20], sizes), None), alpha=0)
    refit, tree = xpc.load(tmp_path / "refit.xpc"), xpc.ChowLiuTree().fit(other)
    for q in (p, refit.circuit_, sparse, tree.circuit_):
        assert by_passes(kl_divergence, p, q) == true_kl(p, q)
    assert by_passes(kl_divergence, sparse, p) == true_kl(sparse, p)


@pytest.mark.parametrize("sizes", [[2] * 8, SIZES])
def test_learned_circuits_on_one_vtree(sizes):
    X, other = (examples.clustered(400, sizes, seed) for seed in (0, 1))
    first = xpc.XPC(min_samples_leaf=12, structured=True, random_state=0).fit(X)
    second = first.fit_on_vtree(other[:150])
    rows = xpc.EmpiricalCircuit().fit(X)
    assert first.circuit_.n_nodes != second.circuit_.n_nodes
    for p, q in itertools.permutations([m.circuit_ for m in (first, second, rows)], 2):
        assert by_passes(kl_divergence, p, q) == true_kl(p, q)


@given(seeds, seeds, seeds, st.sampled_from([0, 0.3]), st.sampled_from([0, 0, 0.1]))
def test_random_circuits_on_one_vtree(vtree, a, b, p_zeros, q_zeros):
    p, q = on_one_vtree(vtree, a, p_zeros), on_one_vtree(vtree, b + 1, q_zeros)
    assert by_passes(entropy, p) == true_entropy(p)
    assert by_passes(kl_divergence, p, q) == true_kl(p, q)
    assert by_passes(kl_divergence, q, p) == true_kl(q, p)
    itself = overlap.cross_entropy_by_pairs(p, p, p.vtree)
    assert itself == true_entropy(p)


@given(seeds)
def test_any_small_circuit_is_answered(seed):
    p = examples.random_circuit(seed)
    q = p.with_counts(np.random.default_rng(seed).random(len(p.counts)))
    assert entropy(p) == true_entropy(p)
    assert kl_divergence(p, q) == true_kl(p, q)
    assert kl_divergence(q, p) == true_kl(q, p)


@given(seeds)
def test_mutual_informations(seed):
    circuit = examples.random_circuit(seed)
    codes, weights = oracle.joint(circuit)
    matrix = mutual_informations(circuit)
    for a, b in itertools.permutations(range(4), 2):
        expected = oracle.mutual_information(codes[:, a], codes[:, b], weights)
        assert matrix[a, b] == pytest.approx(expected, abs=1e-9)


def choice(first, second, weight):
    leaves = [(TREE, [(0, -1, 0)], np.eye(4)[value]) for value in (first, second)]
    return examples.build([4], [*leaves, (SUM, [0, 1], [weight, 1 - weight])])


@pytest.mark.parametrize("values", [(1, 0), (2, 3), (0, 2)])
def test_one_structure_with_other_supports(values):
    p, q = choice(0, 1, 0.3), choice(*values, 0.6)
    assert by_passes(kl_divergence, p, q) == true_kl(p, q)


def test_one_missing_assignment_of_very_many_is_infinite():
    columns = 200

    def uniform(first):
        return TREE, [(c, -1, 0) for c in range(first, columns)], [0.5] * 2 * (columns - first)

    # Every row but that of all ones: a zero comes now, or later.
    nodes = [(TREE, [(columns - 1, -1, 0)], [1, 0])]
    for column in range(columns - 2, -1, -1):
        at = len(nodes)
        nodes += [(TREE, [(column, -1, 0)], table) for table in ([1, 0], [0, 1])]
        nodes += [uniform(column + 1), (PRODUCT, [at, at + 2]), (PRODUCT, [at + 1, at - 1])]
        nodes.append((SUM, [at + 3, at + 4], [0.5, 0.5]))
    p, q = (examples.build([2] * columns, chosen) for chosen in ([uniform(0)], nodes))
    assert overlap.cross_entropy_by_pairs(p, q, overlap.common_vtree(p, q)) == np.inf
    assert kl_divergence(q, p) == pytest.approx(0, abs=1e-9)


@pytest.fixture(scope="module")
def wide():
    X = examples.binary(1500, 48)
    first = xpc.XPC(structured=True, min_samples_leaf=50, random_state=0).fit(X)
    return X, first, first.fit_on_vtree(X[:700])


def test_wide_models_agree_with_sampling(wide):
    X, first, second = wide
    drawn = first.sample(20_000, random_state=0)
    own, tree = first.score_samples(drawn), xpc.ChowLiuTree().fit(X)
    cases = [(entropy(first.circuit_), -own)] + [
        (kl_divergence(first.circuit_, m.circuit_), own - m.score_samples(drawn))
        for m in (second, tree)
    ]
    for exact, terms in cases:
        assert abs(exact - terms.mean()) < 4 * terms.std() / np.sqrt(len(terms)) < exact / 5


def test_refusals_name_the_property_and_the_option(wide, monkeypatch):
    X, first, second = wide
    p = first.circuit_

    def learn(**options):
        return xpc.XPC(min_samples_leaf=50, random_state=1, **options).fit(X).circuit_

    mixture = learn(deterministic=False)
    with pytest.raises(xpc.NotTractableError, match=r"65,536.*deterministic=True"):
        entropy(mixture)
    for q, message in [
        (mixture, "deterministic circuits, and the second is not.*deterministic=True"),
        (learn(), "the second is not structured.*structured=True"),
        (learn(structured=True, ordering="random"), "differ.*fit_on_vtree"),
    ]:
        with pytest.raises(xpc.NotTractableError, match=message):
            kl_divergence(p, q)
    with pytest.raises(InputError, match="same columns"):
        kl_divergence(p, choice(0, 1, 0.5))
    monkeypatch.setattr(overlap, "MAX_PAIRS", 100)
    with pytest.raises(xpc.NotTractableError, match="over 100 pairs"):
        kl_divergence(p, second.circuit_)


def test_disjoint_regions_are_not_opened(monkeypatch):
    model = xpc.XPC(structured=True, min_samples_leaf=20, random_state=0)
    p = model.fit(examples.clustered(1500, [6] * 8)).circuit_
    monkeypatch.setattr(overlap, "MAX_PAIRS", 2 * p.n_nodes)
    assert overlap.cross_entropy_by_pairs(p, p, p.vtree) == pytest.approx(entropy(p))


def test_published_values(published_data):
    one, two, three = (
        xpc.load(published_data / "circuits" / f"simple2.{n}.psdd").circuit_ for n in (1, 2, 3)
    )
    found = entropy(one), entropy(two), kl_divergence(one, two), kl_divergence(two, three)
    assert found == pytest.approx((1.28992198, 0.93594727, 0.56728002, 0.38966506), abs=1e-7)
