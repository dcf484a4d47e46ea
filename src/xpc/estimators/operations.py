"""The operations that need a structural property, or that give a new circuit."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any

import numpy as np

from xpc import _options
from xpc.circuit import by_hand
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import fill_codes
from xpc.circuit.general_pass import NO_FACTORS
from xpc.circuit.scalar import count_parameters, require_tables
from xpc.columns.column import Column
from xpc.errors import InputError, NotTractableError, warn
from xpc.estimators.row_queries import RowQueries, require_possible_rows
from xpc.io.values import listing
from xpc.kernels.packing import frozen
from xpc.learn.pruning import prune
from xpc.queries.marginal_map import marginal_map
from xpc.queries.product import multiply


class Operations(RowQueries):
    """Most likely values, products, pruning, and the circuit as nodes."""

    def most_likely(self, X: Any, approximate: bool = False, *, columns: Any = None) -> Any:
        """A copy of `X` with each row's missing cells at their jointly most likely values.

        This is exact on a deterministic circuit. On others, `approximate=True` gives the values
        along the single likeliest path, which may be less likely than the best.

        With `columns`, only the gaps in these are filled, and the others are summed out and left
        as they are (marginal MAP). That is exact on any circuit, by a search that has a limit.
        """
        table, model = self._chunks(X)
        approximate, chosen = _options.switch("approximate", approximate), None
        if columns is not None:
            is_many = isinstance(columns, Iterable) and not isinstance(columns, str)
            chosen = sorted({self._schema.index(c) for c in (columns if is_many else [columns])})
            if not chosen:
                raise InputError("columns is empty; name at least one column to fill")
        elif not approximate and not self.circuit_.is_deterministic:
            raise NotTractableError(
                "most_likely takes one pass only on a deterministic circuit: fit XPC with "
                "deterministic=True or ChowLiuTree, name the columns to search over, or pass "
                "approximate=True"
            )
        return table.map_rows(
            lambda chunk: model._most_likely(chunk.data, chosen, approximate), self._workers()
        )

    def _most_likely(self, X: Any, chosen: list[int] | None, approximate: bool) -> Any:
        schema, circuit, workers = self._schema, self.circuit_, self._workers()
        rows, positions = self._incomplete(X)
        if not len(rows):
            return schema.fill(X, positions, {})
        is_plain = schema.is_binary and chosen is None
        modes = [] if is_plain else [column.modes() for column in schema.all_columns]
        # A code is as likely as its likeliest value.
        peaks = [np.exp(np.maximum(logs - logs.max(), -300)) for _, logs in modes]
        factors = frozen(np.concatenate(peaks)[None]) if peaks else NO_FACTORS
        filled = [j for j in rows.columns_with_gaps() if chosen is None or j in chosen]
        if chosen is None or (approximate and circuit.leaves):
            codes, scores = fill_codes(circuit, rows, None, workers, factors)
        else:
            if circuit.leaves and (binned := _binned(schema.column(j) for j in filled)):
                raise NotTractableError(
                    f"under Gaussian leaves most_likely is exact only for labels, not for {binned}:"
                    " fit XPC, EXPC or HCLT, which bin their numbers, or pass approximate=True"
                )
            codes, scores = marginal_map(circuit, rows, filled, factors[0], approximate, workers)
        require_possible_rows(scores, positions)
        if is_plain:
            return schema.fill(X, positions, codes)
        if schema.has_detail:
            modes = [column.modes() for column in schema.fine.all_columns]
        return schema.fill(X, positions, {j: modes[j][0][codes[:, j]] for j in filled})

    def multiply(self, other: "Operations", *, approximate: bool = False) -> Any:
        """A new model: the normalised product of two whose circuits are compatible.

        Its `log_normaliser_` is the log of the sum, over all rows, of the product. Binned columns
        need `approximate=True`, which multiplies the bins and keeps the shape within each.
        """
        if not isinstance(other, Operations):
            raise InputError(f"other must be a fitted xpc model, not {type(other).__name__}")
        schema = self._fitted_schema()
        theirs = other._fitted_schema()
        for model in (self, other):
            require_tables(model.circuit_, "multiply")
        schema.require_same_codes(theirs)
        binned = _binned(schema.columns or ())
        if not _options.switch("approximate", approximate) and binned:
            raise NotTractableError(
                f"the product is exact only where each value has a code of its own, and "
                f"these hold bins: {binned}. Make them 'categorical' in column_types, or "
                "pass approximate=True to multiply the probabilities of the bins"
            )
        circuit, log_normaliser = multiply(self.circuit_, other.circuit_)
        product = self._with_circuit(circuit)
        product.log_normaliser_ = log_normaliser
        return product

    def prune(self, X: Any, keep: float = 0.5, sample_weight: Any = None) -> Any:
        """A new model with at most the share `keep` of the parameters.

        The parts that the rows of `X` pass least go, and EM on `X` mends the rest. No row becomes
        impossible. If that leaves more than `keep`, there is a warning.
        """
        schema, rows = self._fitted_schema(), self._encode(X).rows
        if not _options.number("keep", keep, 0, 1):
            raise InputError("keep must be above 0: it is the share of the parameters that stay")
        weights = _options.row_weights(sample_weight, len(rows))
        training = self._training(schema, rows, weights)  # type: ignore[attr-defined]
        before = count_parameters(self.circuit_)
        circuit = prune(self.circuit_, training, int(keep * before), self._workers())
        if (after := count_parameters(circuit)) > keep * before:
            warn(
                f"pruning keeps {after:,} of {before:,} parameters, more than keep={keep:g} asks:"
                " with fewer, some rows would be impossible",
                stacklevel=2,
            )
        return self._with_circuit(circuit)

    def to_nodes(self) -> by_hand.AnyNode:
        """The root of the circuit as `Sum`, `Product` and leaf objects, for `xpc.from_nodes`."""
        schema = self._fitted_schema()
        return by_hand.nodes_of(self.circuit_, schema)

    def _with_circuit(self, circuit: Circuit) -> Any:
        """A model of the same columns. No learner's options describe its circuit."""
        # That class inherits from this one, so it cannot be imported above.
        given = import_module("xpc.estimators.given").GivenCircuit
        model = given(handle_unknown=self.handle_unknown, n_jobs=self.n_jobs, verbose=self.verbose)
        return model._adopt(self._schema, circuit)


def _binned(columns: Iterable[Column]) -> str:
    """A list of the columns in which a code stands for many values; empty if there is none."""
    names = [
        c.name for c in columns if c.kind not in ("binary", "categorical") or c.entropies().any()
    ]
    return listing(names, 5) if names else ""
