"""Models whose circuit is given: by hand, by another tool's file, or by an operation."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

from xpc.circuit import by_hand
from xpc.circuit.building import build
from xpc.circuit.circuit import Circuit
from xpc.circuit.evaluate import count_rows
from xpc.circuit.normal_columns import follow_normals
from xpc.errors import InputError
from xpc.estimators.base import CircuitModel
from xpc.learn.training import Training
from xpc.model.learning import training_rows
from xpc.model.table_model import TableModel
from xpc.rules.rule_set import RuleSet
from xpc.schema import stored


class GivenCircuit(CircuitModel):
    """A circuit from `from_nodes`, `load`, `multiply` or `prune`.

    Fitting changes its parameters, never its structure. The options are those of `XPC`.

    Attributes
    ----------
    log_normaliser_ : float
        Only on a product, until it is fitted again: the log of the mass that was divided out.
    """

    log_normaliser_: float
    _given: TableModel

    def __init__(
        self, *, handle_unknown: str = "rare", n_jobs: int | None = None, verbose: bool = False
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Refit the given circuit to the rows of `X`, forgetting earlier fits; `y` is not used."""
        refitted = self._start().refit(X, sample_weight)
        self._was_given_y = y is not None
        return self._adopt(refitted._model)

    def _circuit_learner(self) -> Callable[[RuleSet, Training], Circuit]:
        circuit = self._start()._model.circuit
        return lambda _, found: circuit.with_counts(count_rows(circuit, found.rows, found.weights))

    def _fit(self, X: Any, y: Any, sample_weight: Any, learn: Any) -> Self:
        model = self._start()._fitted()
        circuit = learn(model.rules, training_rows(model, X, sample_weight))
        return self._adopt(model.with_circuit(circuit))

    def _start(self) -> Self:
        """The model as it was given."""
        if not hasattr(self, "_given"):
            raise InputError("there is no circuit to fit; get one from xpc.from_nodes or xpc.load")
        return self.__sklearn_clone__()._adopt(self._given)

    def _adopt(self, model: TableModel) -> Self:
        schema, circuit = follow_normals(model.learned, model.circuit)
        model = replace(model, rules=model.rules.with_learned(schema), circuit=circuit)
        self.__dict__.pop("log_normaliser_", None)
        super()._adopt(model).__dict__.setdefault("_given", self._model)
        return self

    def _learned(self) -> dict[str, Any]:
        return {"log_normaliser": self.log_normaliser_} if hasattr(self, "log_normaliser_") else {}

    def _restore_learned(self, record: dict[str, Any]) -> None:
        if "log_normaliser" in record:
            self.log_normaliser_ = stored.field(record, "log_normaliser", float)

    def __sklearn_clone__(self) -> Self:
        """An unfitted copy that still knows the circuit, for pipelines and cross-validation."""
        twin = type(self)(**self.get_params())
        if hasattr(self, "_given"):
            twin._given = self._given
        return twin


def from_nodes(root: by_hand.AnyNode) -> GivenCircuit:
    """The fitted model of a circuit written by hand, or taken from `to_nodes`. Nodes may be shared.

    Columns are all positions, from 0 and without gaps, or all names, which are ordered as they
    first appear. A circuit that is not smooth or not decomposable is built, but answers no query.
    """
    schema, circuit = build(root)
    return GivenCircuit()._adopt(TableModel(RuleSet(schema), circuit).with_circuit(circuit))
