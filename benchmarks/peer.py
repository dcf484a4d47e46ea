"""deeprob-kit 1.1.0, called with xpc's option names."""

from common import timed
from deeprob.spn.learning.xpc import learn_xpc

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
