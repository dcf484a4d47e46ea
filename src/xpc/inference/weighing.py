"""Weighing boxes of an event in a circuit."""

from collections.abc import Iterator, Mapping

import numpy as np
import scipy

from xpc._runtime.parallel import SERIAL, Workers
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import blocks, fill_codes, random_keys, score_terms, unobserved
from xpc.circuit.general_pass import NO_FACTORS, Mixture
from xpc.circuit.leaf_pass import LeafPass
from xpc.circuit.leaves.base import Factors
from xpc.circuit.leaves.functions import Functions
from xpc.errors import InputError
from xpc.inference.boxes import Box, atoms
from xpc.inference.posterior import map_expectations, posteriors, value_ranges
from xpc.kernels.rows.packing import frozen

_BOXES_PER_PASS = 256


def _factors(circuit: Circuit, boxes: list[Box]) -> Iterator[tuple[np.ndarray, list[Factors]]]:
    """The weight of every value in each box, and the same for leaves, a few boxes at a time."""
    ranges = value_ranges(circuit.structure.cardinalities)
    for block in blocks(len(boxes), 1 if circuit.leaves else _BOXES_PER_PASS):
        factors = np.ones((len(boxes[block]), ranges[-1].stop))
        for line, box in zip(factors, boxes[block], strict=True):
            for j in box.selections:
                line[ranges[j]] = box.shares(j)
        fine: list[Factors] = [
            {
                j: Functions(circuit.nesting(j), box.fine_shares(j)[:, None], box.selections[j])
                for j in box.selections
            }
            for box in (boxes[block] if circuit.leaves else ())
        ]
        yield frozen(factors), fine


def log_masses(circuit: Circuit, boxes: list[Box]) -> np.ndarray:
    """The log-probability of each box."""
    circuit.require_marginals()
    whole, scores = Mixture.of(0, circuit.structure.root), [np.empty(0)]
    for factors, fine in _factors(circuit, boxes):
        rows = unobserved(len(factors), circuit.structure.cardinalities)
        leaves = LeafPass(circuit, rows, fine).lines
        scores.append(score_terms(circuit.arrays, whole, rows, factors, leaves))
    return np.concatenate(scores)


def likely_boxes(circuit: Circuit, boxes: list[Box]) -> tuple[list[Box], np.ndarray]:
    """The possible boxes of a condition, and the probability of each given the condition."""
    masses = log_masses(circuit, boxes)
    require_possible(masses.max(initial=-np.inf))
    possible = np.flatnonzero(masses > -np.inf)
    return [boxes[at] for at in possible], scipy.special.softmax(masses[possible])


def require_possible(log_probability: float) -> None:
    """Refuse to condition on what cannot happen."""
    if log_probability == -np.inf:
        raise InputError("the condition is impossible: it has probability 0 under the model")


def draw_within(
    circuit: Circuit, box: Box, count: int, rng: np.random.Generator, workers: Workers
) -> np.ndarray:
    """The fine codes of `count` rows drawn given a box."""
    rows, keys = unobserved(count, circuit.structure.cardinalities), random_keys(rng, count)
    factors, fine = next(_factors(circuit, [box])) if box.selections else (NO_FACTORS, [])
    return fill_codes(circuit, rows, keys, workers, factors, True, *fine)[0]


def expectations(
    circuit: Circuit, box: Box, asked: Mapping[int, Functions]
) -> dict[int, np.ndarray]:
    """By column, the expectation of each of its functions, given a box."""
    rows = unobserved(1, circuit.structure.cardinalities)
    factors, fine = next(_factors(circuit, [box]))
    (found,) = map_expectations(circuit, rows, asked, lambda _, x, __: x, SERIAL, factors, fine)
    return {j: lines[0] for j, lines in found.items()}


def mutual_information(circuit: Circuit, boxes: list[Box], a: int, b: int) -> float:
    """The mutual information of two columns, given the boxes.

    The states are the codes, split wherever a box cuts them. In a circuit without leaves, nothing
    finer depends on anything.
    """
    boxes, weights = likely_boxes(circuit, boxes)
    sizes = circuit.structure.cardinalities
    ranges, joint = value_ranges(sizes), np.zeros(())
    spreads = zip(_spreads(boxes, a, sizes[a]), _spreads(boxes, b, sizes[b]), strict=True)
    for box, weight, (of_a, of_b) in zip(boxes, weights, spreads, strict=True):
        factors, fine = next(_factors(circuit, [box]))
        factors = np.repeat(factors, sizes[a], axis=0)
        if fine:
            nesting = circuit.nesting(a)
            within = Functions.of_codes(nesting).times(fine[0].get(a))
            lines, selection = within.at(np.arange(len(nesting.codes))).T, box.selections.get(a)
            fine = [{**fine[0], a: Functions(nesting, f[:, None], selection)} for f in lines]
        factors[:, ranges[a]] *= np.eye(sizes[a])
        rows = unobserved(sizes[a], sizes)
        found, scores = posteriors(circuit, rows, SERIAL, frozen(factors), ranges[b], fine)
        joint = joint + weight * of_a.T @ (found * scipy.special.softmax(scores)).T @ of_b
    return information_in(joint)


def information_in(joint: np.ndarray) -> float:
    """The mutual information of the two axes of a table of probabilities."""
    parts = joint.sum(axis=0), joint.sum(axis=1), joint
    first, second, both = (-scipy.special.xlogy(p, p).sum() for p in parts)
    return max(0.0, float(first + second - both))


def _spreads(boxes: list[Box], j: int, size: int) -> Iterator[np.ndarray]:
    """For each box, the (codes, states) share of each code that falls in each state."""
    parts = atoms(box.selections[j] for box in boxes if j in box.selections)
    occurs = np.array([part.shares() + part.shares(density=True) > 0 for part in parts])
    for box in boxes:
        if not parts:
            yield np.eye(size)
            continue
        shares = np.array(
            [box.shares(j, part) if j in box.selections else part.shares() for part in parts]
        )
        shares /= np.maximum(shares.sum(axis=0), 1e-300)
        yield np.eye(size)[:, np.nonzero(occurs)[1]] * shares[occurs]
