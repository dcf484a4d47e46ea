"""Learned conditionals against the truth of small random networks."""

import itertools

import numpy as np
import pytest

import xpc

EFFORTS = ["fast", "default", "best"]


def network(rng, most_parents):
    """The joint table of 2 to 6 columns. About a quarter are functions of their parents."""
    sizes = rng.integers(2, 6, rng.integers(2, 7))
    joint = np.ones(sizes)
    for column, size in enumerate(sizes):
        parents = rng.permutation(column)[: rng.integers(1, most_parents + 1)]
        shape = [own if at in parents else 1 for at, own in enumerate(sizes)]
        table = rng.dirichlet(np.full(size, 0.7), shape)
        if len(parents) and rng.random() < 0.25:
            table = np.eye(size)[table.argmax(axis=-1)]
        joint = joint * table.swapaxes(column, -1)[..., 0]
    return joint


def observe(rng, joint):
    """200 to 20,000 rows with up to 80% gaps, half of the time as distinct rows with counts."""
    cells = rng.choice(joint.size, int(200 * 100 ** rng.random()), p=joint.ravel())
    codes = np.column_stack(np.unravel_index(cells, joint.shape))
    codes[rng.random(codes.shape) < rng.choice([0, 0, 0.1, 0.3, 0.5, 0.8])] = -1
    rows, weights = (codes, None)
    if rng.random() < 0.5:
        rows, weights = np.unique(codes, axis=0, return_counts=True)
    return codes, np.where(rows < 0, np.nan, rows), weights


def errors(model, joint, codes):
    """For each P(a = x | b = y), its error in standard errors of the rows that show a and b = y."""
    for b, y in {(at, code) for at, own in enumerate(codes.T) for code in set(own) - {-1}}:
        row = np.full((1, joint.ndim), np.nan)
        row[0, b] = y
        found = model.marginals(row)
        for a in set(range(joint.ndim)) - {b}:
            truth = np.moveaxis(joint, (b, a), (0, 1))[y].reshape(joint.shape[a], -1).sum(axis=1)
            truth, learned = truth / truth.sum(), np.zeros(joint.shape[a])
            learned[model.categories(a).astype(int)] = found[a][0]
            seen = max(1, np.sum((codes[:, b] == y) & (codes[:, a] >= 0)))
            # Near 0 and 1 the noise is that of a row or two, not of a normal curve.
            yield from np.abs(learned - truth) / (np.sqrt(truth * (1 - truth) / seen) + 1 / seen)


def worst_error(model, seed, most_parents):
    rng = np.random.default_rng([seed, most_parents])
    joint = network(rng, most_parents)
    codes, rows, weights = observe(rng, joint)
    return max(errors(model.fit(rows, sample_weight=weights), joint, codes))


@pytest.mark.parametrize("seed", range(30))
def test_a_chow_liu_tree_learns_a_tree(seed):
    assert worst_error(xpc.ChowLiuTree(), seed, most_parents=1) < 4.5


@pytest.mark.parametrize(("seed", "effort"), list(itertools.product(range(12), EFFORTS)))
def test_auto_circuit_learns_any_network(seed, effort):
    model = xpc.AutoCircuit(effort=effort, random_state=0)
    assert worst_error(model, 3 * seed + EFFORTS.index(effort), most_parents=1 + seed % 3) < 4.5
