"""Filling the missing cells of rows."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from xpc._runtime import checks
from xpc.circuit.evaluate import fill_codes, finish, random_keys
from xpc.circuit.general_pass import NO_FACTORS
from xpc.errors import InputError, NotTractableError, warn
from xpc.inference.marginal_map import marginal_map
from xpc.inference.posterior import map_posteriors
from xpc.inference.quantiles import Ladder
from xpc.io.frames import as_table
from xpc.io.values import listing
from xpc.kernels.rows.packing import frozen
from xpc.model.cases import Cases, open_rows
from xpc.model.predictions import Question, ask_circuit
from xpc.model.scores import score_cells
from xpc.model.table_model import TableModel, require_possible_rows
from xpc.rules.constraints import Constraint
from xpc.schema.column import Column
from xpc.schema.numeric import NumericColumn

STRATEGIES = ("best", "median", "sample")
_ATTEMPTS = 3  # to fill a row without breaking a constraint
_UNLIKELY = 1e-3  # a case with this share of the likeliest one's weight is no fill


def impute(
    model: TableModel, X: Any, strategy: str, random_state: Any, everywhere: bool = False
) -> Any:
    """A copy of X with its missing cells filled; but for those that do not apply."""
    checks.choice("strategy", strategy, STRATEGIES)
    table, local = model.chunks(X)
    rng, everywhere = checks.generator(random_state), checks.switch("everywhere", everywhere)

    def fill(chunk: Any, state: Any = None) -> Any:
        draws = checks.generator(state) if strategy == "sample" else None
        if local.is_bits:
            return _fill_bits(local, chunk.data, draws)
        cells, rows = _incomplete(local, chunk.data)
        filled = fill_cells(local, cells, strategy, draws, rows)
        return with_fills(local, chunk.data, rows, cells, filled, everywhere)

    if strategy == "sample":
        return table.map_draws(fill, rng, model.workers)
    return table.map_rows(fill, model.workers)


def _incomplete(model: TableModel, X: Any) -> tuple[np.ndarray, np.ndarray]:
    cells = model.read(X).positions
    rows = np.flatnonzero(np.isnan(cells[: len(model.schema.names)]).any(axis=0))
    return cells[:, rows], rows


def with_fills(
    model: TableModel,
    X: Any,
    rows: np.ndarray,
    given: np.ndarray,
    filled: np.ndarray,
    everywhere: bool,
) -> Any:
    """A copy of X in which these rows, whose cells were `given`, have the `filled` ones."""
    shown = filled if everywhere else model.rules.shown(filled, ~np.isnan(given))
    names = model.schema.names
    is_present = np.greater_equal(model.schema.sources(as_table(X)), 0)
    counts = (np.isnan(shown) & ~np.isnan(filled)).sum(axis=1)[: len(names)] * is_present
    if counts.any():
        columns = listing([names[j] for j in np.flatnonzero(counts).tolist()])
        warn(
            f"{counts.sum():,} cells of {columns} do not apply to their rows, and stay empty."
            " To fill them, pass everywhere=True (--everywhere).",
            stacklevel=5,
        )
    changed = np.flatnonzero((np.isnan(given) & ~np.isnan(shown))[: len(names)].any(axis=1))
    return model.schema.fill(X, rows, {j: shown[j] for j in changed.tolist()})


def fill_cells(
    model: TableModel,
    cells: np.ndarray,
    strategy: str,
    rng: np.random.Generator | None,
    rows: np.ndarray,
) -> np.ndarray:
    """A copy with every cell known. `rows` name them in an error.

    An open row becomes its most typical case, and the circuit fills the rest. A row whose fills
    break a constraint is then filled again, with the constraint's variables among its cases.
    """
    rules, filled, pending = model.rules, cells.copy(), np.arange(cells.shape[1])
    deciding, constraints = [source for source, _ in rules.applies.values()], list[Constraint]()
    for _ in range(_ATTEMPTS):
        if not len(pending):
            return filled
        fixed, chosen = cells[:, pending], np.empty((len(cells), len(pending)))
        for cases in open_rows(model, fixed, deciding, constraints, rng=rng):
            case = cases.least(_costs(model, cases, rng))
            chosen[:, case.rows] = case.cells
        _fill_learned(model, chosen, strategy, rng, rows[pending])
        rules.compute(chosen, rng)
        filled[:, pending] = chosen
        is_broken = rules.breaches(chosen) & ~rules.breaches(fixed)
        broken = compress(rules.constraints, is_broken.any(axis=1))
        constraints = list(dict.fromkeys([*constraints, *broken]))
        pending = pending[is_broken.any(axis=0)]
        for j in rules.computing:  # such as the distance of a route that was never flown
            filled[j, np.isnan(filled[j])] = rules.usual_position(j)
    for order in rules.orders:  # beyond the range seen, the posterior has nothing to offer
        for j in set(order.variables) - rules.computing.keys():
            nearest = order.nearest_allowed(j, filled, rules.scales)
            is_moved = order.breaks(filled, rules.scales) & np.isnan(cells[j]) & ~np.isnan(nearest)
            filled[j, is_moved] = nearest[is_moved]
    return filled


def _costs(model: TableModel, cases: Cases, rng: np.random.Generator | None) -> np.ndarray:
    """What is least for the case nearest to the means and modes, or else for one drawn."""
    if len(cases.starts) == len(cases.rows):
        return cases.logs
    if rng:
        return -cases.logs - rng.gumbel(size=len(cases.logs))
    weights = cases.weights()
    costs = 1e9 * (weights < _UNLIKELY * cases.spread(np.maximum.reduceat(weights, cases.starts)))
    for scale, positions in zip(model.rules.scales, cases.cells, strict=True):
        positions = np.nan_to_num(positions)
        if (positions == cases.spread(positions[cases.starts])).all():
            continue
        is_number = ~np.isin(positions, scale.column.sentinels) & bool(scale.axis)
        states = np.unique(
            [cases.rows, np.where(is_number, 0.5, positions)], axis=1, return_inverse=True
        )[1]
        costs -= 1e3 * np.bincount(states, weights)[states]
        share = cases.spread(cases.means(is_number * 1.0)).clip(1e-300)
        positions = (positions - cases.spread(positions[cases.starts])) * is_number
        off = (positions - cases.spread(cases.means(positions)) / share) * is_number
        costs += (off**2 / cases.spread(cases.means(off**2)).clip(1e-300)).clip(max=100)
    return costs


def _fill_learned(
    model: TableModel,
    cells: np.ndarray,
    strategy: str,
    rng: np.random.Generator | None,
    rows: np.ndarray,
) -> None:
    """Set the learned cells that are unknown, from the circuit's posterior."""
    learned, schema = model.rules.learned, model.learned.fine
    is_unknown = np.isnan(cells[learned])
    if not len(some := np.flatnonzero(is_unknown.any(axis=0))):
        return
    columns = {
        learned[at]: schema.column(at) for at in np.flatnonzero(is_unknown.any(axis=1)).tolist()
    }
    if rng:
        keys, at = random_keys(rng, len(some)), model.rules.circuit_column
        codes, scores = fill_codes(
            model.circuit, model.pack(cells[:, some]).rows, keys, model.workers
        )
        require_possible_rows(scores, rows[some])
        found = {j: column.draw(codes[:, at[j]], rng) for j, column in columns.items()}
    else:
        questions = {j: _fill(column, strategy) for j, column in columns.items()}
        found, scores = ask_circuit(model, cells[:, some], questions)
        require_possible_rows(scores, rows[some])
    for j, positions in found.items():
        cells[j, some] = np.where(np.isnan(cells[j, some]), positions, cells[j, some])


def _fill(column: Column, strategy: str) -> Question:
    if strategy == "median" and column.is_ordered:
        ladder = Ladder(column)
        return Question(
            None, lambda shares: ladder.quantiles(ladder.below(shares), np.array([0.5]))[:, 0]
        )
    if isinstance(column, NumericColumn):
        return Question(column.fill_functions, column.likeliest_or_mean)
    return Question(None, column.best)


def _fill_bits(
    model: TableModel, X: Any, rng: np.random.Generator | None, is_joint: bool = False
) -> Any:
    """Each bit's likelier value, a draw, or the jointly likeliest bits."""
    bits = model.encode(X).rows
    rows = np.flatnonzero(bits.incomplete())
    bits = bits.take(rows)
    if not len(rows):
        return model.schema.fill(X, rows, {})
    if rng or is_joint:
        keys = random_keys(rng, len(rows)) if rng else None
        codes, scores = fill_codes(model.circuit, bits, keys, model.workers)
        require_possible_rows(scores, rows)
        return model.schema.fill_bits(X, rows, codes)
    codes = np.empty((len(rows), len(model.schema.names)), np.int16)

    def choose(block: slice, found: np.ndarray, scores: np.ndarray) -> None:
        require_possible_rows(scores, rows[block])
        codes[block] = (found[1::2] > found[::2]).T

    finish(map_posteriors(model.circuit, bits, choose, model.workers))
    return model.schema.fill_bits(X, rows, codes)


def most_likely(model: TableModel, X: Any, approximate: bool, columns: Any) -> Any:
    """A copy of X with the missing cells, or those of some columns, at their likeliest values."""
    table, local = model.chunks(X)
    approximate, chosen = checks.switch("approximate", approximate), None
    if columns is not None:
        chosen = sorted({model.schema.index(c) for c in checks.one_or_many(columns)})
        if not chosen:
            raise InputError("columns is empty; name at least one column to fill")
    elif not approximate and not model.circuit.is_deterministic:
        raise NotTractableError(
            "most_likely takes one pass only on a deterministic circuit: fit XPC with "
            "deterministic=True or ChowLiuTree, name the columns to search over, or pass "
            "approximate=True"
        )

    def fill(chunk: Any) -> Any:
        if local.is_bits and chosen is None:
            return _fill_bits(local, chunk.data, None, is_joint=True)
        cells, rows = _incomplete(local, chunk.data)
        filled = _likeliest_cells(local, cells, chosen, approximate, rows) if len(rows) else cells
        return with_fills(local, chunk.data, rows, cells, filled, False)

    return table.map_rows(fill, model.workers)


def _likeliest_cells(
    model: TableModel,
    cells: np.ndarray,
    chosen: Sequence[int] | None,
    approximate: bool,
    rows: np.ndarray,
) -> np.ndarray:
    """Each case of a row gets its likeliest values, and the row the case that then scores best."""
    rules, filled = model.rules, cells.copy()
    shown = list(range(len(model.schema.names)) if chosen is None else chosen)
    wanted = [j for j in chosen or () if j in rules.computing]
    for cases in open_rows(model, cells.copy(), wanted, rules.constraints):
        found = _maximised(model, cases.cells, chosen, approximate, rows[cases.rows])
        rules.compute(found)
        candidates = cells[:, cases.rows]
        candidates[shown] = found[shown]
        if len(cases.starts) < len(cases.rows):
            scores = score_cells(
                model, rules.shown(candidates, ~np.isnan(cells[:, cases.rows])).copy()
            )
            cases = cases._replace(cells=candidates).least(-scores)
            candidates = cases.cells
        filled[:, cases.rows] = candidates
    return filled


def _maximised(
    model: TableModel,
    cells: np.ndarray,
    chosen: Sequence[int] | None,
    approximate: bool,
    rows: np.ndarray,
) -> np.ndarray:
    schema, circuit, learned = model.learned, model.circuit, model.rules.learned
    packed = model.pack(cells).rows
    filled = [at for at in packed.incomplete_columns() if chosen is None or learned[at] in chosen]
    if not filled:
        return cells.copy()
    # A code is as likely as its likeliest value.
    peaks = [
        np.exp(np.maximum((logs := c.modes()[1]) - logs.max(), -300)) for c in schema.all_columns
    ]
    factors = frozen(np.concatenate(peaks)[None]) if peaks else NO_FACTORS
    if chosen is None or (approximate and circuit.leaves):
        codes, scores = fill_codes(circuit, packed, None, model.workers, factors)
    elif circuit.leaves and (binned := binned_names(schema.column(at) for at in filled)):
        raise NotTractableError(
            f"under Gaussian leaves most_likely is exact only for labels, not for {binned}:"
            " fit XPC, EXPC or HCLT, which bin their numbers, or pass approximate=True"
        )
    else:
        codes, scores = marginal_map(
            circuit, packed, filled, factors[0], approximate, model.workers
        )
    require_possible_rows(scores, rows)
    found = cells.copy()
    for at in filled:
        modes = schema.fine.column(at).modes()[0][codes[:, at]]
        np.copyto(found[learned[at]], modes, where=np.isnan(cells[learned[at]]))
    return found


def binned_names(columns: Iterable[Column]) -> str:
    """A list of the columns in which a code stands for many values; empty if there is none."""
    names = [
        c.name for c in columns if c.kind not in ("binary", "categorical") or c.entropies().any()
    ]
    return listing(names, 5) if names else ""
