"""Related tables: realism by entity beside SDV's HMA if that is installed; time and memory."""

import multiprocessing
import resource
import time
import warnings
from importlib.util import find_spec

import numpy as np
import pandas as pd
from common import parser, print_header, print_row

import xpc

ORDERS = {"wages": ["year"], "health": ["year"], "baseball": ["yearID", "POS"], "planes": None}
LINK = "children.id -> parents.id"


def with_xpc(tables, order):
    order = {"children": order} if order else None
    return xpc.RelatedTables(links=LINK, order=order, random_state=0).fit(tables).synthesize(1, 0)


def with_hma(tables, order):
    from sdv.metadata import Metadata
    from sdv.multi_table import HMASynthesizer

    described = {}
    for name, table in tables.items():
        kinds = {
            c: "numerical" if t.kind in "if" else "categorical" for c, t in table.dtypes.items()
        }
        described[name] = {"columns": {c: {"sdtype": k} for c, k in (kinds | {"id": "id"}).items()}}
    described["parents"]["primary_key"] = "id"
    link = {"parent_table_name": "parents", "child_table_name": "children"}
    link |= {"parent_primary_key": "id", "child_foreign_key": "id"}
    model = HMASynthesizer(
        Metadata.load_from_dict({"tables": described, "relationships": [link]}), verbose=False
    )
    model.fit(tables)
    return model.sample(len(tables["parents"]), "parents")


def realism(home):
    """Half of the parents are learned, and the others compared, each with its rows."""
    makers = {"xpc": with_xpc} | ({"SDV's HMA": with_hma} if find_spec("sdv") else {})
    print_header("family", "maker", "realism", "closeness", "CPU s")
    for name, order in ORDERS.items():
        folder = home / "data" / "related" / name
        parents, children = (pd.read_csv(folder / f"{t}.csv.gz") for t in ("parents", "children"))
        halves = [
            {"parents": some, "children": children[children.id.isin(some.id)]}
            for some in (parents[::2], parents[1::2])
        ]
        for maker, make in makers.items():
            start = time.process_time()
            made = make(halves[0], order)
            seconds = time.process_time() - start
            train, unseen, other = (
                t["children"].merge(t["parents"], on="id") for t in (*halves, made)
            )
            report = xpc.compare(
                unseen, other, train=train, entity="id", order=order, random_state=0
            )
            print_row(
                name, maker, f"{report.realism:.2f}", f"{report.closeness:.2f}", f"{seconds:.0f}"
            )


def fit_and_draw(counts):
    rng, ids = np.random.default_rng(0), np.arange(len(counts)).repeat(counts)
    parents = pd.DataFrame(
        {"id": np.arange(len(counts)), "level": rng.normal(size=len(counts)).round(2)}
    )
    children = pd.DataFrame({"id": ids, "step": rng.integers(1, 9, len(ids))})
    children["step"] = children.groupby("id").step.cumsum()
    for at in range(3):
        children[f"x{at}"] = (parents.level.to_numpy()[ids] + rng.normal(size=len(ids))).round(2)
        children[f"label{at}"] = pd.Categorical.from_codes(
            rng.integers(5, size=len(ids)), [*"abcde"]
        )
    with_xpc({"parents": parents[:50], "children": children[children.id < 50][:500]}, ["step"])
    start = time.perf_counter()
    made = with_xpc({"parents": parents, "children": children}, ["step"])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return (
        f"{len(ids):,}",
        f"{len(made['children']):,}",
        f"{time.perf_counter() - start:.1f}",
        f"{peak:,.0f}",
    )


def scale():
    print_header("family", "child rows", "drawn", "seconds", "peak MiB")
    rng = np.random.default_rng(0)
    families = {
        "10,000 parents": rng.poisson(10, 10_000),
        "100,000 parents": rng.poisson(10, 100_000),
        "one parent with 100,000": np.append(rng.poisson(10, 1000), 100_000),
        "five with 100,000 each": np.full(5, 100_000),
    }
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, counts in families.items():
            print_row(name, *pool.apply(fit_and_draw, [counts]))


warnings.simplefilter("ignore")
if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--only", choices=["realism", "scale"])
    arguments = options.parse_args()
    if arguments.only != "scale":
        realism(arguments.shared)
    if arguments.only != "realism":
        scale()
