"""From a relation that a few rows suggest to a formula in short numbers that all bear out."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xpc.rules.evidence import NATS, NATS_PER_EXCEPTION, RuleEvidence, may_fail_in
from xpc.rules.formulas import MAX_POWER, ProductFormula, SumFormula
from xpc.rules.indicator_search import add_indicators
from xpc.rules.scales import Scale
from xpc.schema.categorical import CategoricalColumn
from xpc.schema.disclosure import Disclosure

_LARGEST_LEAST_COEFFICIENT, _MOST_ROUNDED_DIGITS = 12, 4
LOOSEST = 0.1  # rounding that is larger, relative to a term's spread, is a mere correlation
_NEEDED_ROWS = 3  # in which each term must matter, beyond the exceptions
_SPARSE = 0.05  # a term that is 0 in all but this share of the rows may have been missed
_MOST_TIES = 0.3  # the share of rows that may lie halfway between two steps
_MOST_TARGETS, _MOST_VALUES = 4, 256

_Option = tuple[Any, int, tuple[int, ...], dict[str, Any]]  # a kind, target, inputs and fields


def add_formula(
    evidence: RuleEvidence, columns: list[int], weights: np.ndarray, is_product: bool
) -> int | None:
    """Add the formula, if the columns with about these weights cancel. Returns its target."""
    are_bits = all(evidence.scales[j].column.kind == "binary" for j in columns) and not is_product
    if are_bits and add_indicators(
        evidence, columns, np.array([*map(evidence.positions, columns)])
    ):
        return columns[-1]
    numbers = np.array(list(map(evidence.numbers, columns)))
    is_complete = ~np.isnan(numbers).any(axis=0)
    is_counted = is_complete & evidence.counts(*columns)
    if is_product:
        powers = np.rint(weights / np.abs(weights).min())
        is_whole = np.allclose(weights / np.abs(weights).min(), powers, atol=0.1)
        if not is_whole or np.abs(powers).max() > MAX_POWER or np.abs(powers).sum() < 3:
            return None
        options = _products(evidence, columns, powers, numbers[:, is_counted])
    else:
        options = iter(sorted(_sums(evidence, columns, weights, numbers[:, is_counted]), key=_cost))
    for kind, target, inputs, fields in options:
        scales = evidence.scales
        draft = kind(target=target, inputs=inputs, exceptions=0, marginal=np.empty(0), **fields)
        cells = {j: evidence.positions(j)[is_counted] for j in columns}
        is_wrong = draft.breaks(cells, scales)
        may_lack_term = is_wrong.any() and not is_product
        if may_lack_term and (missed := _missed_term(evidence, draft, is_counted)):
            signed = dict(zip(draft.variables, (-1, *draft.coefficients), strict=True)) | missed
            found = add_formula(evidence, [*signed], np.array([*signed.values()]), False)
            if found is not None:
                return found
        failures = evidence.failures(np.flatnonzero(is_counted)[is_wrong])
        if _is_borne_out(draft, cells, scales, failures):
            _widen(evidence, draft)
            evidence.add(kind, target, inputs, is_wrong.sum(), len(is_wrong), **fields)
            return target
    return None


def _cost(option: _Option) -> tuple[bool, int]:
    """An exact formula is best. A rate was most likely the one with fewer digits."""
    _, _, inputs, fields = option
    text = f"{fields['coefficients'][0]:.12g}{fields['constant']:.12g}"
    digits = text.replace(".", "").strip("-0")
    return fields["noise"] > 0, len(digits) * (len(inputs) == 1)


def _is_borne_out(
    draft: Any, cells: dict[int, np.ndarray], scales: list[Scale], wrong: float
) -> bool:
    """Whether the rule seldom fails, but fails if any one column's rows are shuffled."""
    rows = len(cells[draft.target])
    if wrong > may_fail_in(rows):
        return False
    order = np.random.default_rng(0).permutation(rows)
    failures = [draft.breaks(cells | {j: cells[j][order]}, scales).sum() for j in draft.variables]
    nats = (rows - wrong - len(cells)) * -np.log(1 - failures[0] / (rows + 1))
    return (
        nats >= NATS + NATS_PER_EXCEPTION * wrong
        and min(failures) >= 3 * wrong + 2 * _NEEDED_ROWS - 1
    )


def _sums(
    evidence: RuleEvidence, columns: list[int], weights: np.ndarray, numbers: np.ndarray
) -> Iterator[_Option]:
    """The ways to write the relation as a sum, with the best column to compute first."""
    if numbers.shape[1] < 2 * len(columns):
        return
    scales = [evidence.scales[j] for j in columns]
    centred = numbers - np.median(numbers, axis=1)[:, None]
    off = np.abs((totals := weights @ centred) - np.median(totals))
    is_near = off <= 10 * np.quantile(off, 0.9) + 1e-9 * np.abs(weights * centred.T).sum(axis=1)
    centred = centred[:, is_near] - centred[:, is_near].mean(axis=1)[:, None]
    spreads = np.abs(weights) * centred.std(axis=1)
    steps = np.abs(weights) * [s.step for s in scales]
    if not spreads.all():
        return
    # Computing the widest term distorts least. Of two, the coarser is a function of the finer.
    width = (spreads / (0.9 * spreads.max())).clip(max=1)
    coarseness = np.log(steps).round(2) * (len(columns) == 2)
    is_total = [np.sum(weights * weight > 0) == 1 for weight in weights]
    ranked = np.lexsort((columns, is_total, width, coarseness))[::-1].tolist()
    free = [at for at in ranked if evidence.may_compute(columns[at], {*columns} - {columns[at]})]
    for at in free[:_MOST_TARGETS]:
        others = [i for i in np.lexsort((-spreads, np.log(steps).round(2))).tolist() if i != at]
        sizes = np.linalg.norm(centred[others], axis=1)
        exact = np.linalg.lstsq((centred[others] / sizes[:, None]).T, centred[at])[0] / sizes
        # A whole number is no rounded figure, unless it counts minutes or days.
        has_time = any(scale.is_time for scale in scales)
        rounding = [scales[i].step * (scales[i].step < 1 or has_time) for i in others]
        loosest, found = 3 * LOOSEST * spreads.min() / abs(weights[at]), list[dict[str, Any]]()
        for coefficients, is_short in _rounded(exact):
            residuals, sizes = numbers[at] - coefficients @ numbers[others], np.abs(coefficients)
            slack = 2 * (scales[at].error + sizes @ [scales[i].error for i in others])
            noise = min(sizes @ rounding / 2 * is_short, loosest)
            fields = _constant_and_noise(residuals, scales[at], noise, float(slack))
            # A constant far under a step only makes up for a coefficient that is not quite right.
            if fields and not 0 < abs(fields["constant"]) < scales[at].step / 4:
                found.append({"coefficients": (*coefficients.tolist(),), **fields})
                if not fields["noise"]:
                    break
        if found:
            best = found[0] if found[-1]["noise"] else found[-1]
            yield SumFormula, columns[at], tuple(columns[i] for i in others), best


def _rounded(exact: np.ndarray) -> Iterator[tuple[np.ndarray, bool]]:
    """Coefficients near these, simplest first, and whether they are simple enough to hide noise."""
    if not exact.all():
        return
    for least in range(1, _LARGEST_LEAST_COEFFICIENT + 1):
        divisor = np.rint(least / min(1, np.abs(exact).min()))
        if divisor < 1e6 and np.abs(np.rint(exact * divisor) / divisor / exact - 1).max() < 0.02:
            yield np.rint(exact * divisor) / divisor, True
    for digits in range(1, 17):
        yield np.array([float(f"{c:.{digits}g}") for c in exact]), digits <= _MOST_ROUNDED_DIGITS


def _constant_and_noise(
    residuals: np.ndarray, target: Scale, most_noise: float, slack: float
) -> dict[str, Any] | None:
    """The shortest constant that leaves no more than rounding: the target's own, if that does."""
    # A few whole numbers are counts or labels, and no rounded figures.
    half = target.step / 2 * bool(target.is_on_grid and target.axis) + slack
    allowed = may_fail_in(len(residuals))
    low, high = np.partition(residuals, ends := [int(allowed), -1 - int(allowed)])[ends]
    for noise in (0.0, most_noise):
        if high - low > 2 * (half + noise):
            continue
        is_near = np.abs(residuals - (low + high) / 2) <= half + noise + (high - low) / 2
        middle = float(residuals[is_near].min() / 2 + residuals[is_near].max() / 2)
        middles = middle, (low + high) / 2
        guesses = [0.0, *(float(f"{m:.{n}g}") for n in range(1, 18) for m in middles)]
        wrong = [np.count_nonzero(np.abs(residuals - guess) > half + noise) for guess in guesses]
        off = np.abs(residuals - (constant := guesses[int(np.argmin(wrong))]))
        # Where the target's rounding leaves a few rows just out, the inputs were rounded too.
        if min(wrong) > allowed or (
            not noise and np.sum((off > half) & (off <= half + most_noise)) > 1
        ):
            continue
        if np.mean(np.abs(off - half) <= 2 * slack) > _MOST_TIES and half > 2 * slack and not noise:
            continue
        reach = max(0.0, float(off[off <= half + noise].max()) - half)
        reach = np.ceil(reach / target.step - 1e-9) * target.step if target.is_on_grid else reach
        exact_share = float(np.mean(off[off <= half + noise] <= half))
        return {
            "constant": constant,
            "noise": float(reach),
            "exact_share": exact_share,
            "slack": slack,
        }
    return None


def _products(
    evidence: RuleEvidence, columns: list[int], powers: np.ndarray, numbers: np.ndarray
) -> Iterator[_Option]:
    """The ways to write the relation as a product. Only its result is rounded."""
    scales = [evidence.scales[j] for j in columns]
    is_positive = (numbers > 0).all(axis=0)
    if not is_positive.any():
        return
    fineness = np.median(numbers[:, is_positive], axis=1) / [scale.step for scale in scales]
    ranked = sorted(
        range(len(columns)), key=lambda at: (np.sum(powers * powers[at] > 0), -columns[at])
    )
    for at in ranked:
        others = [i for i in np.argsort(-fineness).tolist() if i != at]
        inputs, signed = tuple(columns[i] for i in others), -powers[others] * powers[at]
        if abs(powers[at]) != 1 or not evidence.may_compute(columns[at], inputs):
            continue
        with np.errstate(all="ignore"):
            values = (numbers[others] ** signed[:, None]).prod(axis=0)
            factor = np.median((numbers[at] / values)[is_positive])
        relative = sum(2.0**-22 * (s.error > 1e-9 * abs(s.numbers(s.ends)).max()) for s in scales)
        slack = 4 * scales[at].error + MAX_POWER * relative * np.abs(numbers[at]).max()
        for constant in (float(f"{factor:.{digits}g}") for digits in range(1, 17)):
            is_near = np.abs(numbers[at] - constant * values) <= scales[at].step / 2 + slack
            if np.sum(~is_near) <= may_fail_in(len(values)):
                fields = {
                    "coefficients": (*signed.tolist(),),
                    "constant": constant,
                    "slack": float(slack),
                }
                yield ProductFormula, columns[at], inputs, fields
                break


def _missed_term(
    evidence: RuleEvidence, draft: Any, is_counted: np.ndarray
) -> dict[int, float] | None:
    """A column that is nearly always 0, and makes up the difference where it is not."""
    cells = {j: evidence.positions(j) for j in draft.variables}
    rows = np.flatnonzero(draft.breaks(cells, evidence.scales) & is_counted)
    if len(rows) > _SPARSE * is_counted.sum():
        return None
    lacking = evidence.numbers(draft.target)[rows] - draft.value(cells, evidence.scales)[rows]
    for j, some in evidence.screen_numbers().items():
        if j not in draft.variables and np.mean(np.nan_to_num(some) != 0) < _SPARSE:
            term = np.nan_to_num(evidence.numbers(j)[rows])
            if np.mean(term != 0) > 0.5:
                return {j: float(np.median(lacking[term != 0] / term[term != 0]))}
    return None


def _widen(evidence: RuleEvidence, draft: Any) -> None:
    """Let a target of a few whole numbers hold the others that its inputs can give."""
    scale, rng = evidence.scales[draft.target], np.random.default_rng(0)
    if scale.axis or scale.column.kind == "binary" or not scale.is_on_grid or scale.column.ordered:
        return
    corners = {j: rng.choice(evidence.scales[j].ends, 256) for j in draft.inputs}
    reached, observed = draft.value(corners, evidence.scales), scale.column.values
    low, high = np.rint([reached.min(), reached.max()])
    low = max(low, 0) if observed[0] >= 0 else low
    step = np.gcd.reduce(np.diff(observed).astype(np.int64))
    if not 0 < high - low < _MOST_VALUES * step:
        return
    values = np.union1d(
        observed, np.arange(low + (observed[0] - low) % step, high + 1, step).astype(observed.dtype)
    )
    if len(values) > _MOST_VALUES:
        return
    earlier = evidence.disclosures.get(draft.target, Disclosure(np.empty(0)))
    shown = np.delete(observed, earlier.rare.astype(int))
    rare = np.flatnonzero(~np.isin(values, shown)).astype(float)
    disclosure = Disclosure(rare, None, earlier.rare_share)
    column = CategoricalColumn.plain(scale.column.name, values)
    evidence.set_column(
        draft.target, column, None if evidence.is_public(draft.target) else disclosure
    )
