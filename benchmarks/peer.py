"""deeprob-kit 1.1.0, called with xpc's option names."""

import contextlib
import io

import numpy as np
from common import timed
from deeprob.spn.learning.xpc import learn_expc, learn_xpc

MAX_SEEDS = 500


def fits(train, options):
    """Yield the circuit, its number of trees and the seconds, for each seed that finds a split."""
    for seed in range(MAX_SEEDS):
        try:
            (circuit, facts), seconds = timed(
                learn_xpc,
                train,
                det=options["deterministic"],
                sd=options["structured"],
                min_part_inst=options["min_samples_leaf"],
                conj_len=options["conjunction_length"],
                arity=options["arity"],
                use_greedy_ordering=options["structured"],
                random_seed=seed,
            )
        except AssertionError:
            continue
        yield circuit, len(facts["cl_parts_l"]), seconds


def ensemble_seconds(train, options, members):
    """The time for an unstructured ensemble."""
    np.random.seed(0)  # noqa: NPY002  (it shuffles with the global generator)
    sizes = (options[name] for name in ("min_samples_leaf", "conjunction_length", "arity"))
    with contextlib.redirect_stdout(io.StringIO()):
        return timed(learn_expc, train, members, options["deterministic"], 0, *sizes)[1]
