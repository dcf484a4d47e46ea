"""Keeping out of a synthetic table what too few entities hold."""

from dataclasses import replace
from itertools import count, islice
from typing import Any

import numpy as np

from xpc.columns.categorical import CategoricalColumn, Subset
from xpc.columns.entities import LEAST_HOLDERS
from xpc.columns.numeric import NumericColumn
from xpc.columns.ranges import Ranges
from xpc.columns.schema import Schema
from xpc.errors import InputError, warn
from xpc.io.containers import Storage
from xpc.io.values import listing
from xpc.queries.boxes import Box
from xpc.tasks.synthesizing.draft import FREE, Draft
from xpc.tasks.synthesizing.lookups import Lookup

# Rows with a rare label are drawn again, up to this share. More would lose a kind of row.
_REDRAWN_SHARE = 0.1
_LEAST_SHOWN = 0.5  # of a look-up's rows, for its common entries to stand for all


class Protection:
    """A rare value with an order moves to one nearby. A rare label goes, or gets a stand-in."""

    def __init__(self, schema: Schema, rng: np.random.Generator) -> None:
        self.schema, self.hidden, self.stand_ins = schema, dict(schema.disclosures), {}
        redrawn = 0.0
        for j, found in sorted(self.hidden.items(), key=lambda item: item[1].rare_share):
            column = schema.column(j)
            if not isinstance(column, CategoricalColumn) or column.values.dtype != object:
                continue
            redrawn += found.rare_share * (not column.is_ordered)
            if found.rare_share > 0.5 or (redrawn > _REDRAWN_SHARE and not column.is_ordered):
                labels, rare = column.values.copy(), self.hidden.pop(j).rare.astype(int)
                labels[rng.permutation(rare)] = _new_labels(labels, len(rare), schema.storage(j))
                self.stand_ins[j] = labels

    def warn(self) -> None:
        if names := [self.schema.names[j] for j in sorted(self.stand_ins)]:
            warn(
                f"Labels that fewer than {LEAST_HOLDERS} entities hold get stand-ins in"
                f" {listing(names, 10)}. If they are public, fit with column_types="
                f'{{{names[0]!r}: "categorical"}} (--categorical).',
                stacklevel=4,
            )

    def rules(self, rules: tuple[Any, ...]) -> tuple[Any, ...]:
        """The rules, without the rare entries of look-ups, or the look-ups that have few others."""
        kept = []
        for rule in rules:
            if isinstance(rule, Lookup):
                is_dropped = self._rare_entries(rule)
                if rule.weights @ ~is_dropped < _LEAST_SHOWN * rule.weights.sum():
                    continue
                rule = rule.without(is_dropped)
            kept.append(rule)
        return tuple(kept)

    def _rare_entries(self, rule: Lookup) -> np.ndarray:
        (source, *others), is_rare = rule.columns, rule.is_rare
        is_label = isinstance(self.schema.column(others[0]), CategoricalColumn)
        if source in self.stand_ins and len(others) == 1 and is_label:
            # A stand-in beside a label that may be shown tells of no one.
            is_rare = is_rare & ~self.schema.disclosures[source].hides(rule.entries[0])
        for j, entries in zip(rule.columns, rule.entries, strict=True):
            is_rare = is_rare | (j in self.hidden and self.hidden[j].hides(entries))
        return is_rare

    def narrowed(self, boxes: list[Box]) -> list[Box]:
        """The boxes of a condition, within the values that may be shown."""
        kept = []
        for box in boxes:
            selections = {j: chosen & self._shown(j) for j, chosen in box.selections.items()}
            if not any(chosen.is_empty for chosen in selections.values()):
                kept.append(box._replace(selections=selections))
        if not kept:
            raise InputError(
                f"the condition asks for values that fewer than {LEAST_HOLDERS} entities hold,"
                " which a synthetic table does not show. If a column's labels are public, fit with"
                " --categorical or column_types."
            )
        return kept

    def _shown(self, j: int) -> Any:
        column, found = self.schema.column(j), self.schema.disclosures.get(j)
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

    def move(self, draft: Draft) -> None:
        for j, found in self.hidden.items():
            if (column := self.schema.column(j)).is_ordered and draft.firmness[j] == FREE:
                draft.places[j] = found.moved(column, draft.places[j], draft.rng)

    def exposes(self, draft: Draft) -> np.ndarray:
        """A mask of the rows that show a value which they may not."""
        rows = np.zeros(len(draft.failed), bool)
        for j, found in self.hidden.items():
            rows |= found.hides(draft[j])
        return rows

    def relabelled(
        self, j: int, places: np.ndarray, values: np.ndarray, storage: Storage
    ) -> tuple[np.ndarray, Storage]:
        """A column with its stand-ins, in a dtype that lists no rare label."""
        if j in self.stand_ins:
            values = self.stand_ins[j][np.nan_to_num(places).astype(int)]
        if storage.categories is None or j not in self.schema.disclosures:
            return values, storage
        column: Any = self.schema.column(j)
        rare = self.schema.disclosures[j].rare.astype(int)
        if isinstance(column, NumericColumn):
            return values, storage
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
