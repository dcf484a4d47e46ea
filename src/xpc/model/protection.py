"""Keeping out of a synthetic table what too few entities hold."""

from dataclasses import replace
from itertools import count, islice
from typing import Any

import numpy as np

from xpc.errors import InputError, warn
from xpc.inference.boxes import Box
from xpc.io.containers import Storage, Values
from xpc.io.values import listing
from xpc.model.conditions import Condition
from xpc.model.table_model import TableModel
from xpc.rules.equations import Equation
from xpc.rules.lookups import Lookup
from xpc.schema.categorical import CategoricalColumn, Subset
from xpc.schema.entities import LEAST_HOLDERS
from xpc.schema.numeric import NumericColumn
from xpc.schema.ranges import Ranges

# Rows with a rare label are drawn again, up to this share. More would lose a kind of row.
_REDRAWN_SHARE = 0.1


class Protection:
    """A rare value with an order moves to one nearby. A rare label goes, or gets a stand-in."""

    def __init__(self, model: TableModel, rng: np.random.Generator) -> None:
        rules, self.rng = model.rules, rng
        self.schema, self.stand_ins = model.schema, dict[int, np.ndarray]()
        # What a look-up gives is as public as its entry.
        self.withheld = {
            j: found
            for j, found in self.schema.disclosures.items()
            if not isinstance(rule := rules.computing.get(j), Lookup)
            or (rule.rare_shares.any() and not rules.scales[j].axis)
        }
        self.disclosures, redrawn = dict(self.withheld), 0.0
        for j, found in sorted(self.withheld.items(), key=lambda item: item[1].rare_share):
            column = rules.columns[j]
            if not isinstance(column, CategoricalColumn) or column.values.dtype != object:
                continue
            redrawn += found.rare_share * (not column.is_ordered)
            if found.rare_share > 0.5 or (redrawn > _REDRAWN_SHARE and not column.is_ordered):
                labels, rare = column.values.copy(), self.withheld.pop(j).rare.astype(int)
                labels[rng.permutation(rare)] = _new_labels(
                    labels, len(rare), self.schema.storage(j)
                )
                self.stand_ins[j] = labels
        equations = tuple(self._with_made_up_entries(rule, model) for rule in rules.equations)
        self.model = (
            replace(model, rules=replace(rules, equations=equations)) if equations else model
        )

    def _with_made_up_entries(self, rule: Equation, model: TableModel) -> Equation:
        """Rare entries that are too many to leave out get other numbers of the same bins."""
        if not isinstance(rule, Lookup) or rule.rare_shares.sum() <= _REDRAWN_SHARE:
            return rule
        column = model.rules.columns[rule.target]
        is_rare, values = rule.rare_shares > 0, rule.values.copy()
        if isinstance(column, NumericColumn):
            drawn = column.draw(column.codes_at(values[is_rare]), self.rng)
            values[is_rare] = self.schema.disclosures[rule.target].moved(column, drawn, self.rng)
        return replace(rule, values=values, rare_shares=0 * rule.rare_shares)

    def warn(self) -> None:
        if names := [self.schema.names[j] for j in sorted(self.stand_ins)]:
            warn(
                f"Labels that fewer than {LEAST_HOLDERS} entities hold get stand-ins in"
                f" {listing(names, 10)}. If they are public, fit with column_types="
                f'{{{names[0]!r}: "categorical"}} (--categorical).',
                stacklevel=5,
            )

    def narrowed(self, boxes: list[Box]) -> list[Box]:
        """The boxes of a condition, within the values that may be shown."""
        kept = []
        for box in boxes:
            selections = {j: chosen & self._shown(j) for j, chosen in box.selections.items()}
            if not any(chosen.is_empty for chosen in selections.values()):
                kept.append(box._replace(selections=selections))
        if boxes and not kept:
            raise InputError(
                f"the condition asks for values that fewer than {LEAST_HOLDERS} entities hold,"
                " which a synthetic table does not show. If a column's labels are public, fit with"
                " --categorical or column_types."
            )
        return kept

    def _shown(self, j: int) -> Any:
        column, found = self.schema.column(j), self.disclosures.get(j)
        if isinstance(column, CategoricalColumn):
            rare = () if found is None else found.rare
            return Subset(column, ~np.isin(np.arange(len(column.values)), rare))
        assert isinstance(column, NumericColumn)
        if found is None or found.bounds is None:
            return Ranges(column, np.empty(0), np.empty(0, bool), np.ones(1, bool))
        half = 0.5 * column.axis.whole
        cuts = np.unique(np.add.outer([*found.bounds[[0, -1]], *found.rare], [-half, half]))
        between = np.concatenate([[False], ~found.hides(cuts[:-1] / 2 + cuts[1:] / 2), [False]])
        return Ranges(column, cuts, between[1:] if half else ~found.hides(cuts), between)

    def protect(self, cells: np.ndarray, condition: Condition) -> np.ndarray:
        """Move what can be moved. Returns a mask of the rows that still show too much."""
        rules, is_moved = self.model.rules, np.zeros(cells.shape, bool)
        for j in (self.withheld.keys() & rules.learned) - rules.sources(condition.whole.selections):
            if rules.columns[j].is_ordered:
                moved = self.withheld[j].moved(rules.columns[j], cells[j], self.rng)
                is_moved[j], cells[j] = moved != cells[j], moved
        for equation in rules.equations:
            is_moved[equation.target] = is_moved[list(equation.inputs)].any(axis=0)
            cells[equation.target, is_moved[equation.target]] = np.nan
        rules.compute(cells, self.rng)
        shown = rules.shown(cells)
        exposed = [found.hides(shown[j]) for j, found in self.withheld.items()]
        for rule in rules.equations:
            if isinstance(rule, Lookup) and rule.rare_shares.any():
                exposed.append(rule.rare_shares[rule.entries(cells, rules.scales)] > 0)
        return np.any([np.zeros(cells.shape[1], bool), *exposed], axis=0)

    def relabelled(
        self, j: int, positions: np.ndarray, values: Values, storage: Storage
    ) -> tuple[Values, Storage]:
        """A column with its stand-ins, in a dtype that lists no rare label."""
        column = self.schema.column(j)
        if j in self.stand_ins:
            values = values._replace(array=self.stand_ins[j][np.nan_to_num(positions).astype(int)])
        if (
            storage.categories is None
            or j not in self.disclosures
            or not isinstance(column, CategoricalColumn)
        ):
            return values, storage
        rare = self.disclosures[j].rare.astype(int)
        shown = storage.categories[~np.isin(storage.categories, column.values[rare])]
        if j in self.stand_ins:
            shown = np.append(shown, np.sort(self.stand_ins[j][rare]))
        return values, replace(storage, categories=shown)


def _new_labels(taken: np.ndarray, wanted: int, storage: Storage) -> list[str]:
    if "time" in (storage.objects, storage.name[:4].lower()):
        made = (
            f"{n // 3600 % 24:02}:{n // 60 % 60:02}:{n % 60:02}.{n // 86400 + 1:06}"
            for n in count()
        )
    else:
        made = (f"other {n}" for n in count(1))
    known = {str(label).casefold() for label in taken}
    return list(islice((label for label in made if label not in known), wanted))
