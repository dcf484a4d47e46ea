"""The model of related tables: how they hang together, and a chain for the rows of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from xpc._runtime.parallel import Workers
from xpc.io.containers import Storage, Table
from xpc.io.frames import as_table
from xpc.io.subsets import with_column
from xpc.io.values import Label
from xpc.model.table_model import TableModel
from xpc.related.chain import Chain, Sequences
from xpc.related.links import Link, parent_rows
from xpc.related.pairing import NONE, OTHER, SAME, Pairing
from xpc.rules.scales import Scale

MOST_INHERITED = 48  # cells of a row's ancestors that it is modelled on, the nearest first


@dataclass(frozen=True, eq=False)
class Plan:
    """Each table hangs from at most one parent. Further links are paired afterwards."""

    names: tuple[str, ...]  # parents first
    links: tuple[Link, ...]
    hanging: dict[str, Link]  # by child
    loose: tuple[Link, ...]  # which close a cycle, and are paired last

    def further(self, name: str) -> list[Link]:
        main = self.hanging.get(name)
        return [link for link in self.links if link.child == name and link != main]

    def foreign_columns(self, name: str) -> list[Label]:
        columns = (c for link in self.links if link.child == name for c in link.columns)
        return list(dict.fromkeys(columns))

    def root_of(self, name: str) -> str:
        return self.root_of(self.hanging[name].parent) if name in self.hanging else name

    def extended(
        self, name: str, tables: Mapping[str, Table], parents: Mapping[Link, np.ndarray]
    ) -> Table:
        """The table as it is modelled: with numbers of children, and without foreign keys."""
        count = tables[name].shape[0]
        added = {f"row of {name}": np.zeros(count, np.int64)}  # so that there is a column to model
        for link in self.links:
            states = self.states(link, parents)
            if link.parent == name:
                owners = parents[link][states == OTHER]
                added[count_name(link)] = np.bincount(owners, minlength=count)
            if link in self.further(name):
                added[state_name(link)] = states
        data = tables[name].data
        blanks = dict.fromkeys(self.foreign_columns(name), np.arange(count))
        for label, values in (blanks | added).items():
            data = with_column(data, label, values)
        return as_table(data).remembering()

    def states(self, link: Link, parents: Mapping[Link, np.ndarray]) -> np.ndarray:
        main = self.hanging.get(link.child, link)
        is_same = main != link and main.parent == link.parent and parents[link] == parents[main]
        return np.where(parents[link] < 0, NONE, np.where(is_same, SAME, OTHER))


def count_name(link: Link) -> str:
    return f"{link}: count"  # whose last word keeps it from being taken for an identifier


def state_name(link: Link) -> str:
    return f"{link}: kind"


@dataclass(frozen=True, eq=False)
class Member:
    """One table."""

    chain: Chain
    width: int  # its own columns; those of `Plan.extended` follow
    rows: int
    lone_rows: int  # that hang from no parent
    order: tuple[int, ...] | None  # the variables that sort a parent's rows; None if nothing does
    is_strict: bool  # no two of a parent's rows are equal in those
    keys: tuple[tuple[int, ...], ...]  # positions of columns that are unique together
    steady: tuple[int, ...]  # positions of identifiers that are the same for all of a parent's rows
    storages: dict[int, Storage]  # of the foreign keys
    missing_shares: dict[int, float]  # of the identifiers

    @property
    def model(self) -> TableModel:
        return self.chain.model


class Rows(NamedTuple):
    """A table's rows as its chain takes them."""

    sequences: Sequences
    cells: np.ndarray
    sources: np.ndarray  # the row of the table that each is
    roots: np.ndarray  # the row of its root table that it belongs to; -1 for none

    def handed_down(self, width: int) -> np.ndarray:
        """The cells that children inherit, of a table with so many columns."""
        inherited = self.sequences.inherited[: max(0, MOST_INHERITED - width)]
        return np.vstack(
            [self.cells[: min(width, MOST_INHERITED)], inherited[:, self.sequences.parents]]
        )


def handed_down_scales(chain: Chain) -> list[Scale]:
    own = chain.model.rules.scales[: len(chain.model.schema.names)]
    return [*own, *chain.inherited][:MOST_INHERITED]


def arranged(
    cells: np.ndarray,
    order: Sequence[int] | None,
    parents: np.ndarray | None,
    above: tuple[Rows, int] | None,
    rng: np.random.Generator | None = None,
) -> Rows:
    """Real rows by parent. `above` has the parents and their width. `rng` shuffles siblings."""
    count = cells.shape[1]
    if above is None or parents is None:
        every = np.arange(count)
        return Rows(Sequences.of(np.empty((0, 0)), every[:0], count), cells, every, every)
    known = len(above[0].sources)
    parents = np.append(np.argsort(above[0].sources), known)[parents]
    ties = np.arange(count) if rng is None or order is not None else rng.permutation(count)
    sources = np.lexsort([ties, *cells[list(order or ())[::-1]], parents])
    counts = np.bincount(parents, minlength=known + 1)
    sequences = Sequences.of(above[0].handed_down(above[1]), counts[:-1], int(counts[-1]))
    roots = np.append(above[0].roots, -1)[sequences.parents]
    return Rows(sequences, cells[:, sources], sources, roots)


@dataclass(frozen=True, eq=False)
class Family:
    plan: Plan
    members: dict[str, Member]  # in the order in which the tables were given
    pairings: dict[Link, Pairing]

    def with_workers(self, workers: Workers) -> "Family":
        members = {}
        for name, member in self.members.items():
            chain = replace(member.chain, model=replace(member.model, workers=workers))
            members[name] = replace(member, chain=chain)
        return replace(self, members=members)

    def scores(self, tables: Mapping[str, Table], root: str) -> np.ndarray:
        """For each row of a root table, the log probability of it and of all that hangs from it."""
        plan, rows = self.plan, dict[str, tuple[Rows, int]]()
        total = np.zeros(tables[root].shape[0] + 1)
        parents = {link: parent_rows(link, tables) for link in plan.links}
        for name in (name for name in plan.names if plan.root_of(name) == root):
            member, link = self.members[name], plan.hanging.get(name)
            cells, offsets = member.model.unknown(0), np.zeros(0)
            if tables[name].shape[0]:
                cells, offsets = member.model.read(plan.extended(name, tables, parents))
            above = link and rows[link.parent]
            found = arranged(cells, member.order, link and parents[link], above)
            rows[name] = found, len(member.model.schema.names)
            scores = member.chain.scores(found.sequences, found.cells) + offsets[found.sources]
            total += np.bincount(found.roots + 1, scores, len(total))
        return total[1:]
