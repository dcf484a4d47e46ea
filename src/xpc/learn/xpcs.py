"""Extremely randomized probabilistic circuits, alone and in ensembles."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from xpc._runtime.parallel import SERIAL, Workers
from xpc.circuit.evaluate import fill_codes, random_keys
from xpc.circuit.fragments import Fragment, join
from xpc.circuit.leaves.mixture import GaussianMixture
from xpc.circuit.structure import check_parameter_count
from xpc.kernels.rows.packing import frozen, pack_codes
from xpc.kernels.trees.assembly import assemble_regions
from xpc.kernels.trees.leaves import Sample, Slices, Smoothing
from xpc.kernels.trees.orderings import order_greedily
from xpc.kernels.trees.regions import Growth, Regions, grow_regions
from xpc.learn.base_tree import learn_base_tree
from xpc.learn.gaussian_mixtures import MixtureRows
from xpc.learn.training import Training
from xpc.learn.trees import SEPARATE_TREES, fit_trees, information, shared_tree

MAX_CONJUNCTION_LENGTH = 8
MAX_REGIONS = 10_000
_NO_ORDERING = frozen(np.empty(0, np.int64))
_ORDERING_DRAWS = 200


class Skeleton(NamedTuple):
    """What fixes the vtree of a structured XPC."""

    ordering: list[int]  # the columns that it may condition on
    tree: list[list[int]]  # the shared tree, as rows of (column, parent)


@dataclass(frozen=True)
class XPCOptions:
    """The options of an XPC."""

    growth: Growth
    alpha: float
    deterministic: bool
    structured: bool
    ordering: str | list[int]  # "greedy", "random", or the columns to condition on
    shrinkage: float = 0.0
    bootstrap: bool = False
    skeleton: Skeleton | None = None  # of a model whose vtree to follow


def learn_xpcs(
    training: Training, options: XPCOptions, count: int, rng: np.random.Generator, workers: Workers
) -> tuple[list[Fragment], Skeleton | None]:
    """`count` XPCs. If structured, they share one ordering and one tree, and so one vtree."""
    seeds = rng.integers(np.iinfo(np.int64).max, size=count).tolist()
    if training.columns:
        return _learn_with_gaussians(training.merged(), options, seeds, rng, workers), None
    grower = _Grower(training, options)
    grower.choose_ordering(rng, workers)
    skeleton = options.skeleton
    if skeleton is None and options.structured:
        skeleton = grower.share_tree(seeds, workers)
    shared = SEPARATE_TREES if skeleton is None else frozen(skeleton.tree, np.int64)
    smoothing = training.smoothing(options.alpha, not options.deterministic, options.shrinkage)
    if count == 1:
        return [grower.learn(smoothing, shared, 1, workers, seeds[0])], skeleton
    learn = partial(grower.learn, smoothing, shared, count, SERIAL)
    return list(workers.spread(learn, seeds, "Fitting members")), skeleton


def _learn_with_gaussians(
    training: Training,
    options: XPCOptions,
    seeds: list[int],
    rng: np.random.Generator,
    workers: Workers,
) -> list[Fragment]:
    """The same regions, each as a component of a mixture."""
    rows = MixtureRows(training)
    weights = training.row_weights[rows.order]
    coarse = Training(training.rows.coarse().take(rows.order), weights, training.is_ordered)
    if coarse.rows.missing is not None:
        tree = learn_base_tree(coarse, workers.quiet()).circuit(coarse.rows.cardinalities)
        codes = fill_codes(tree, coarse.rows, random_keys(rng, len(coarse.rows)))[0]
        coarse = replace(coarse, rows=pack_codes(codes, coarse.rows.cardinalities))
    grower = _Grower(coarse, options)
    grower.choose_ordering(rng, workers)
    return list(workers.spread(partial(grower.learn_gaussians, rows), seeds, "Fitting members"))


class _Grower:
    """Grows region graphs along one ordering."""

    def __init__(self, training: Training, options: XPCOptions) -> None:
        self.training, self.options, self.ordering = training, options, _NO_ORDERING
        self.planes = training.planes

    def grow(self, seed: int) -> tuple[Sample, Regions, Slices]:
        training = self.training
        sample = training.resample(seed) if self.options.bootstrap else training.sample
        regions, *slices = grow_regions(
            sample, self.planes, training.is_ordered, self.ordering, self.options.growth, seed
        )
        return sample, regions, Slices(*slices)

    def learn(
        self, smoothing: Smoothing, shared: np.ndarray, count: int, workers: Workers, seed: int
    ) -> Fragment:
        """One of `count` members."""
        sample, regions, slices = self.grow(seed)
        check_parameter_count(count * slices.allowed.size)
        trees = fit_trees(sample, slices, smoothing, shared, workers)
        check_parameter_count(count * len(trees.counts))
        *structure, counts, is_open = assemble_regions(regions, self.options.deterministic)
        # Sums and conjunctions have no counterpart in the whole, so they shrink toward even shares.
        alpha = self.options.alpha + self.options.shrinkage / 16
        return join([trees, Fragment._make([*structure, counts, alpha * is_open, ()])])

    def learn_gaussians(self, rows: MixtureRows, seed: int) -> Fragment:
        """One member, of rows in the same order as these."""
        slices = self.grow(seed)[2]
        count = len(slices.allowed)
        # Regions come in the order of their tree, so neighbours are alike and may share a parent.
        children = np.append(2 * np.arange(count - 1) + 1, np.zeros(count, np.int64))
        depth_first = np.roll(
            np.arange(count - 1, 2 * count - 1), count - (1 << (count - 1).bit_length())
        )
        owners = np.full(len(rows.weights), count - 1)
        owners[slices.rows] = depth_first.repeat(np.diff(slices.row_start))
        components = rows.fit(children, owners, rows.filled(np.random.default_rng(seed))[0], 1)
        return Fragment.of_leaf(GaussianMixture(components).shortened())

    def choose_ordering(self, rng: np.random.Generator, workers: Workers) -> None:
        options, cardinalities = self.options, self.training.rows.cardinalities
        usable = np.flatnonzero(cardinalities > 1)
        if not isinstance(options.ordering, str):
            self.ordering = frozen([c for c in options.ordering if cardinalities[c] > 1], np.int64)
        elif options.ordering == "greedy":
            matrix = information(self.training.sample, self.training.whole(), workers)
            length = options.growth.conjunction_length
            wanted = length * options.growth.max_regions
            self.ordering = frozen(order_greedily(matrix, cardinalities, length, wanted))
        elif options.structured:
            can_split = self.training.total_weight >= 2 * options.growth.min_weight
            for seed in range(_ORDERING_DRAWS if can_split else 1):
                self.ordering = frozen(rng.permutation(usable))
                if len(self.grow(seed)[2].allowed) > 1:
                    break

    def share_tree(self, seeds: list[int], workers: Workers) -> Skeleton:
        # Regions are grown again afterwards: that costs less than holding every member's rows.
        def measure(seed: int) -> tuple[np.ndarray, np.ndarray]:
            sample, regions, slices = self.grow(seed)
            matrix = information(sample, slices, workers if len(seeds) == 1 else SERIAL)
            return matrix, regions.conjunction

        results = workers.map(measure, seeds, "Measuring dependence")
        matrix, conjunction = next(results)
        conjunctions = [conjunction]
        for more, conjunction in results:
            matrix += more
            conjunctions.append(conjunction)
        by_leader = {row[0]: row for row in np.concatenate(conjunctions).tolist()}
        blocks = [by_leader[column] for column in self.ordering.tolist() if column in by_leader]
        tree = shared_tree(matrix, [np.array([c for c in block if c >= 0]) for block in blocks])
        # Another model may follow the ordering up to the first binary column that stayed here.
        stayed = self.training.rows.cardinalities == 2
        stayed[[column for block in blocks for column in block if column >= 0]] = False
        return Skeleton(
            self.ordering[~np.cumsum(stayed[self.ordering], dtype=bool)].tolist(), tree.tolist()
        )
