"""The kinds of member that AutoCircuit's search starts with."""

from collections.abc import Callable
from dataclasses import replace

from xpc.learn.gaussian_mixtures import Focus
from xpc.learn.recipes import (
    BaseTree,
    Conditioning,
    GaussianLeaves,
    HiddenTree,
    Recipe,
    SearchRows,
    TreeMixture,
)

# The rows of a Gaussian, in each of the first trials.
_GAUSSIAN_ROWS = 90, 20
_GAUSSIAN_STEPS, _LONE_STEPS, _FEW_GAUSSIANS = 3, 1.2, 16
# For a target: the rows of a component, whether it is split by class, and its shrinkage.
_FOR_A_LABEL = (70, True, 15), (200, True, 15), (40, False, 5)
_FOR_A_NUMBER = (20, False, 2), (60, False, 2), (200, False, 1)

BASE_TREE = BaseTree()
# Few components suit wide or short tables, and many suit narrow, long ones.
FEW_TREES, MANY_TREES = TreeMixture(8), TreeMixture(32)
# Without edges a component is cheap, and learns from missing values as they are.
FEW_CLASSES, MANY_CLASSES = TreeMixture(8, False), TreeMixture(64, False)
# Small regions pay once tables shrink toward the whole.
# Among many missing values they hold few observed cells.
SMALL_REGIONS, LARGE_REGIONS = Conditioning(16, 600), Conditioning(128, 200)
# From the best to the cheapest: the first that is affordable is tried.
HIDDEN_TREES = HiddenTree(16, 300), HiddenTree(16, 150), HiddenTree(8, 150), HiddenTree(8, 75)


def first_recipes(rows: SearchRows, is_affordable: Callable[[Recipe, int], bool]) -> list[Recipe]:
    """What to try first, by whether so many members are affordable.

    The base tree and one mixture are tried whatever they cost.
    """
    regions = LARGE_REGIONS if rows.has_many_missing else SMALL_REGIONS
    wanted: list[Recipe] = [FEW_CLASSES, MANY_CLASSES, FEW_TREES, MANY_TREES, regions]
    if rows.has_detail:
        # Tables of bins are large, so beside Gaussians only the smallest mixture of them is tried.
        gaussians = [_gaussians(rows, size, is_affordable) for size in _GAUSSIAN_ROWS]
        wanted = [*dict.fromkeys(gaussians[: 1 if rows.targets else None]), FEW_TREES]
        # EM would move components to fit the other columns, and away from the target.
        wanted[:0] = dict.fromkeys(
            _gaussians(rows, size, is_affordable, steps=0, focus=Focus(at, is_pure, shrinkage))
            for at in rows.targets
            for size, is_pure, shrinkage in (
                _FOR_A_NUMBER if rows.mixture_rows.layout.steps[at] else _FOR_A_LABEL
            )
        )
    first, *others = [recipe for recipe in wanted if recipe.suits(rows)]
    others += [tree for tree in HIDDEN_TREES if is_affordable(tree, 1)][:1]
    sure = [first] if first != regions or is_affordable(first, first.first_members) else []
    others = [r for r in others if is_affordable(r, 1 if rows.has_detail else r.first_members)]
    return [BASE_TREE, *sure, *others]


def lone_gaussians(rows: SearchRows, leaf_rows: float, budget: float) -> Recipe:
    """The mixture to take untried."""
    return _gaussians(rows, leaf_rows, lambda kind, _: kind.work(rows) <= 2 * budget, _LONE_STEPS)


def _gaussians(
    rows: SearchRows,
    leaf_rows: float,
    is_affordable: Callable[[Recipe, int], bool],
    steps: float = _GAUSSIAN_STEPS,
    focus: Focus | None = None,
) -> Recipe:
    """Components of so many rows each, or as many as are affordable."""
    recipe = GaussianLeaves(max(1, round(rows.evidence / leaf_rows)), steps, focus)
    while not recipe.suits(rows) or (
        recipe.components > _FEW_GAUSSIANS and not is_affordable(recipe, 1)
    ):
        recipe = replace(recipe, components=recipe.components * 2 // 3)
    return recipe
