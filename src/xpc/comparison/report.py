"""The result of a comparison."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xpc._runtime.files import PathLike, format_suffix, open_output
from xpc.comparison import page, wording
from xpc.comparison.chance import Score
from xpc.comparison.columns import Profile
from xpc.comparison.pairs import Grid
from xpc.errors import InputError
from xpc.io.values import Label


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """How two tables differ. docs/compare.md explains each measure."""

    columns: pd.DataFrame
    pairs: pd.DataFrame
    scores: dict[str, Score]
    sizes: dict[str, tuple[int, int]]  # each table's rows, and how many of them were compared
    profiles: dict[Label, Profile]
    grids: dict[tuple[Label, Label], Grid]
    title: str = "Comparison of two tables"

    @property
    def realism(self) -> float:
        """1 if a classifier cannot tell the tables apart, and 0 if it always can."""
        return self.scores["realism"].value

    @property
    def closeness(self) -> float | None:
        """The share of rows nearer to `train` than to the reference: 0.5 if fresh, 1 if copied."""
        return self.scores["closeness"].value if "closeness" in self.scores else None

    @property
    def copies(self) -> float | None:
        """The share of rows that repeat a row of `train`."""
        return self.scores["copies"].value if "copies" in self.scores else None

    @property
    def differs(self) -> bool:
        """Whether a column, a pair or the classifier shows more than chance."""
        is_changed = self.columns["changed"].any() or self.pairs["changed"].any()
        return bool(is_changed or self.scores["realism"].is_alarming)

    @property
    def leaks(self) -> bool | None:
        """Whether the rows repeat those of `train`, or lie near them, or show its people."""
        if "copies" not in self.scores:
            return None
        return any(score.is_alarming for name, score in self.scores.items() if name != "realism")

    @property
    def leaked_columns(self) -> list[Label]:
        """The columns that show real identifiers, or that put real people together again."""
        found = (score.columns for score in self.scores.values() if score.is_alarming)
        return [name for names in found for name in names]

    def to_dict(self) -> dict[str, Any]:
        """The figures, in the types of JSON."""
        facts: dict[str, Any] = {"differs": self.differs, "leaks": self.leaks}
        for name in ("realism", "closeness", "copies", "identifiers", "people"):
            figures = self.scores.get(name, (np.nan, np.nan))[:2]
            facts[name], facts[f"{name}_chance"] = (None if np.isnan(f) else f for f in figures)
        facts["leaked_columns"] = self.leaked_columns
        facts["rows"] = {name: {"all": n, "compared": m} for name, (n, m) in self.sizes.items()}
        for name, frame in (("columns", self.columns), ("pairs", self.pairs)):
            facts[name] = json.loads(frame.reset_index().to_json(orient="records"))
        return facts

    def save(self, path: PathLike) -> None:
        """Write one HTML file that needs no other, or the figures as JSON."""
        check_suffix(path)
        is_json = format_suffix(path) == ".json"
        with open_output(path) as stream:
            stream.write((json.dumps(self.to_dict()) if is_json else page.document(self)).encode())

    def __repr__(self) -> str:
        return wording.summary(self)

    def _repr_html_(self) -> str:
        return page.fragment(self)


def check_suffix(path: PathLike) -> None:
    if format_suffix(path) not in (".html", ".htm", ".json"):
        raise InputError(f"cannot write {path}: a report is saved as .html or .json")
