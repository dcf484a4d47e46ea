"""Seeded data, learners and random circuits for the tests."""

import numpy as np
import pandas as pd

import xpc
from xpc.circuit.circuit import Circuit
from xpc.circuit.structure import Structure
from xpc.estimators.given import GivenCircuit
from xpc.kernels.circuit.graph import PRODUCT, SUM, TREE
from xpc.model.table_model import TableModel
from xpc.rules.rule_set import RuleSet
from xpc.schema.schema import Schema

VARIANTS = [
    {"deterministic": deterministic, "structured": structured}
    for deterministic in (True, False)
    for structured in (False, True)
]


def learners(**options):
    """One small estimator of each kind, by name."""
    small = {"min_samples_leaf": 12, "random_state": 0, **options}
    found = {"tree": xpc.ChowLiuTree(**options)}
    for variant in VARIANTS:
        name = "-".join(key if holds else f"not_{key}" for key, holds in variant.items())
        found[f"xpc-{name}"] = xpc.XPC(**variant, **small)
        found[f"expc-{name}"] = xpc.EXPC(n_estimators=3, **variant, **small)
    found["bagged"] = xpc.EXPC(n_estimators=3, bootstrap=True, **small)
    found["greedy"] = xpc.XPC(ordering="greedy", conjunction_length=3, arity=3, **small)
    found["shrunk"] = xpc.XPC(shrinkage=4, n_split_candidates=4, **small)
    found["random"] = xpc.RandomCircuit(**small)
    found["random-vtree"] = xpc.XPC(structured=True, ordering="random", **small)
    return found


def clustered(rows, cardinalities, seed=0):
    """Codes from a mixture of three noisy chains, so that splits and trees both matter."""
    rng = np.random.default_rng(seed)
    cluster, codes = rng.integers(3, size=rows), np.zeros((rows, len(cardinalities)), np.int64)
    for column, size in enumerate(cardinalities):
        usual = (rng.integers(size, size=3)[cluster] + codes[:, column - 1] * (column % 2)) % size
        codes[:, column] = np.where(rng.random(rows) < 0.7, usual, rng.integers(size, size=rows))
    return codes


def binary(rows=400, columns=8, seed=0):
    return clustered(rows, [2] * columns, seed)


def with_missing(codes, share=0.3, seed=0):
    return np.where(np.random.default_rng(seed).random(codes.shape) < share, np.nan, codes)


def build(cardinalities, nodes):
    """A circuit from (SUM, children, weights), (PRODUCT, children) and (TREE, slots, tables)."""
    sizes, children, slots, parameters = [], [], [], []
    for kind, parts, *numbers in nodes:
        sizes.append((kind, len(parts)))
        (slots if kind == TREE else children).extend(parts)
        parameters.extend(numbers[0] if numbers else [])
    arrays = np.array(sizes), np.array(children, int), np.array(slots).reshape(-1, 3)
    zeros = np.zeros(len(parameters))
    return Circuit(
        Structure(np.array(cardinalities), *arrays), np.array(parameters, float), zeros, zeros
    )


def random_circuit(seed, columns=4, hidden=True, valid=True, zeros=0.3):
    """Sums, products and forests with shared nodes and zeros. Unless `valid`, scopes may clash."""
    rng = np.random.default_rng(seed)
    cardinalities, nodes, by_scope = rng.choice([2, 2, 2, 3, 4, 1], columns), [], {}

    def distribution(size):
        weights = rng.random(size) * (rng.random(size) > zeros)
        weights[rng.integers(size)] += 0.1
        return list(weights / weights.sum())

    def tree(scope):
        slots, states, tables = [], [], []
        for at, column in enumerate(rng.permutation(scope)):
            parent, size = rng.integers(-1, at), cardinalities[column]
            secret = rng.integers(2, 4) if hidden and rng.random() < 0.15 else 0
            slots.append((column, parent, secret))
            states.append(secret or size)
            for width in [states[-1]] * (1 if parent < 0 else states[parent]) + [size] * secret:
                tables.extend(distribution(width))
        return TREE, slots, tables

    def grow(scope, depth):
        scope = tuple(sorted(scope))
        if scope in by_scope and rng.random() < 0.3:
            return rng.choice(by_scope[scope])
        if depth == 0 or rng.random() < 0.15:
            node = tree(scope)
        elif len(scope) > 1 and rng.random() < 0.5:
            order, cut = rng.permutation(scope), rng.integers(1, len(scope))
            overlap = not valid and rng.random() < 0.3
            node = PRODUCT, [grow(order[: cut + overlap], depth - 1), grow(order[cut:], depth - 1)]
        else:
            short = not valid and len(scope) > 1 and rng.random() < 0.3
            children = [
                grow(scope[short and at :], depth - 1) for at in (0, 1, 0)[: rng.integers(1, 4)]
            ]
            node = SUM, children, distribution(len(children))
        nodes.append(node)
        by_scope.setdefault(scope, []).append(len(nodes) - 1)
        return len(nodes) - 1

    grow(range(columns), 4)
    return build(cardinalities, nodes)


def random_rows(cardinalities, count, seed, gaps=0.3):
    """Codes, with -1 for a gap. The first half of the rows is complete."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(cardinalities, size=(count, len(cardinalities)))
    codes[count // 2 :][rng.random(codes[count // 2 :].shape) < gaps] = -1
    return codes


def people(rows, seed=0, gaps=0.05):
    """A mixed table in which the job bears on every other column."""
    rng = np.random.default_rng(seed)
    job = rng.integers(3, size=rows)
    table = pd.DataFrame(
        {
            "job": np.array(["cook", "nurse", "pilot"])[job],
            "age": pd.array(rng.integers(20, 50, rows) + 8 * job, "Int64"),
            "height": rng.normal(165 + 9 * job, 4),
            "gain": np.where(rng.random(rows) < 0.7, 0, rng.lognormal(5 + job)),
            "first seen": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(700, size=rows) + 200 * job, "D"),
            "member": rng.random(rows) < 0.85 - 0.35 * job,
        }
    )
    hidden = rng.random(table.shape) < gaps
    hidden[:, -1] = False
    return table.mask(hidden)


def given_model(circuit, schema=None):
    """The model of a circuit, by default one whose values are its codes."""
    rules = RuleSet(schema or Schema.of_codes(circuit.structure.cardinalities))
    return GivenCircuit()._adopt(TableModel(rules, circuit))


def staff(n=1500):
    """A table with a key, a look-up, an order, a sum, and cells that do not apply."""
    rng = np.random.default_rng(0)
    status = rng.choice(["active", "retired", "quit"], n, p=[0.6, 0.1, 0.3])
    hired = pd.Timestamp("2010-01-01") + pd.to_timedelta(rng.integers(3000, size=n), "D")
    left = hired + pd.to_timedelta(rng.integers(30, 90, n), "D")
    base, bonus = rng.normal(3000, 500, n).round(2), rng.exponential(300, n).round(2)
    office = rng.integers(40, size=n)
    return pd.DataFrame(
        {
            "id": [f"C-{row:05}" for row in range(1, n + 1)],
            "status": status,
            "hired": hired,
            "left_on": left.where(status != "active"),
            "office": rng.permutation(900)[office],
            "land": [f"L{at % 8}" for at in office],
            "base": base,
            "bonus": np.where(rng.random(n) < 0.1, np.nan, bonus),
            "total": (base + bonus).round(2),
        }
    )
