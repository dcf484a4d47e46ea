"""A new kind of leaf needs nothing but the seam."""

import numpy as np
import pandas as pd
import pytest
from examples import given_model
from scipy.stats import binom

import xpc
from xpc.circuit.fragments import Fragment, mix
from xpc.circuit.leaves.base import Leaf, Posterior
from xpc.schema.schema import Schema

TRIALS = 9


class Binomials(Leaf):
    """Independent columns that share one chance of success."""

    kind, n_parameters = "binomials of a test", 1

    def __init__(self, columns, scope, outcomes):
        super().__init__(columns, scope)
        self.outcomes = np.asarray(outcomes, float)
        self.shares = binom.pmf(range(TRIALS + 1), TRIALS, outcomes[0] / sum(outcomes))

    def observe(self, rows, factors):
        return Seen(self, rows.fine[:, self.scope], factors)

    @property
    def statistics(self):
        return self.outcomes

    def with_statistics(self, statistics):
        return Binomials(self.columns, self.scope, statistics)

    def to_arrays(self):
        return {"outcomes": self.outcomes}

    @classmethod
    def from_arrays(cls, columns, scope, arrays):
        return cls(columns, scope, arrays["outcomes"])


class Seen(Posterior):
    def __init__(self, leaf, fine, factors):
        self.fine = fine
        masses = {j: leaf.shares * (factors[j].factor if j in factors else 1) for j in leaf.scope}
        self.shares = {j: own / own.sum() for j, own in masses.items()}
        of_gaps = np.log([own.sum() for own in masses.values()])
        self.log_likelihoods = np.where(fine < 0, of_gaps, np.log(leaf.shares)[fine]).sum(axis=1)

    def expect(self, weights, asked):
        return {j: weights[:, None] * own.under(self.shares[j][None]) for j, own in asked.items()}

    def fill(self, rows, rng):
        drawn = [rng.choice(TRIALS + 1, len(rows), p=own) for own in self.shares.values()]
        return np.where(self.fine[rows] < 0, np.transpose(drawn), self.fine[rows])

    def count(self, weights, statistics):
        seen = weights[:, None] * (self.fine >= 0)
        statistics += [np.sum(seen * self.fine), np.sum(seen * (TRIALS - self.fine))]


def test_a_new_kind_fits_scores_fills_samples_and_saves(tmp_path):
    rng = np.random.default_rng(0)
    chances = rng.choice([0.2, 0.8], (4000, 1), p=[0.3, 0.7])
    table = pd.DataFrame(rng.binomial(TRIALS, chances, (4000, 2)), columns=["a", "b"])
    schema = Schema(**vars(Schema.of_codes([TRIALS + 1] * 2, ["a", "b"])) | {"has_detail": True})
    leaves = [Binomials(schema.all_columns, [0, 1], start) for start in ([2, 3], [3, 2])]
    circuit = mix(list(map(Fragment.of_leaf, leaves)), np.ones(2)).circuit(schema.cardinalities)
    model = given_model(circuit, schema).refine(table)

    def truth(*values):
        return sum(
            w * np.prod(binom.pmf(values, TRIALS, p), 0) for w, p in [(0.3, 0.2), (0.7, 0.8)]
        )

    assert model.score(table) == pytest.approx(np.log(truth(table.a, table.b)).mean(), abs=0.01)
    assert model.probability("a > 6") == pytest.approx(truth(np.arange(7, 10)).sum(), abs=0.02)
    assert model.impute(pd.DataFrame({"a": [0, 9], "b": np.nan})).b.tolist() in (
        [1, 7],
        [1, 8],
        [2, 7],
        [2, 8],
    )
    drawn = model.sample(2000, "a < 2", random_state=0)
    assert drawn.a.max() == 1
    assert drawn.b.mean() == pytest.approx(0.2 * TRIALS, abs=0.15)
    model.save(tmp_path / "m.xpc")
    assert xpc.load(tmp_path / "m.xpc").score(table) == model.score(table)
