"""Private models: the error of pairs and triples of columns, beside AIM and MST from dpmm."""

import io
import subprocess
import time
import warnings
from itertools import combinations

import numpy as np
import pandas as pd
from common import parser, print_header, print_row

import xpc

BINS, FITS, DELTA = 16, 3, 1e-9
# dpmm needs older versions of our dependencies, so it runs in a Python of its own.
PEER = """
import contextlib, sys, time, pandas as pd
from dpmm.models.aim import AIMGM
from dpmm.models.mst import MSTGM
codes = pd.read_csv(sys.stdin)
options = {"epsilon": 1.0, "delta": 1e-9, "domain": (codes.max() + 1).to_dict(), "n_jobs": 1}
model = MSTGM(**options) if sys.argv[1] == "MST" else AIMGM(max_model_size=1, **options)
with contextlib.redirect_stdout(sys.stderr):
    start = time.process_time()
    model.fit(codes)
    drawn = model.generate(len(codes))
print(time.process_time() - start)
drawn[codes.columns].to_csv(sys.stdout, index=False)
"""


def coded(table, like):
    """Labels by their place, and numbers in bins of about equal rows of `like`."""
    codes = {}
    for name, real in like.items():
        if real.dtype.kind in "if" and real.nunique() > BINS:
            edges = np.unique(np.nanquantile(real, np.arange(1, BINS) / BINS, method="lower"))
            codes[name] = edges.searchsorted(table[name].astype(float))
        else:
            values = pd.Index(real.unique())
            codes[name] = values.get_indexer(table[name]) % (len(values) + 1)
    return pd.DataFrame(codes)


def error(real, drawn, width):
    """The mean total variation over all sets of so many columns."""
    both, distances = np.vstack([real, drawn]), []
    weights = np.repeat([0.5 / len(real), -0.5 / len(drawn)], [len(real), len(drawn)])
    for columns in map(list, combinations(range(both.shape[1]), width)):
        cells = np.ravel_multi_index(both[:, columns].T, both[:, columns].max(axis=0) + 1)
        distances.append(np.abs(np.bincount(cells, weights)).sum())
    return np.mean(distances)


def with_xpc(table, domain, epsilon, encode=lambda rows: rows):
    found = []
    for _ in range(FITS):
        start = time.process_time()
        model = xpc.PrivateCircuit(epsilon=epsilon, delta=DELTA, domain=domain, n_jobs=1).fit(table)
        drawn = model.synthesize(len(table))
        seconds = time.process_time() - start
        found.append([*(error(encode(table), encode(drawn), w) for w in (2, 3)), seconds])
    return np.mean(found, axis=0)


def with_peer(python, mechanism, codes):
    text = subprocess.check_output(
        [python, "-c", PEER, mechanism], input=codes.to_csv(index=False), text=True
    )
    seconds, rows = text.split("\n", 1)
    return *(error(codes, pd.read_csv(io.StringIO(rows)), w) for w in (2, 3)), float(seconds)


def show(*cells):
    *names, pairs, triples, seconds = cells
    print_row(*names, f"{pairs:.3f}", f"{triples:.3f}", f"{seconds:.1f}")


def public_codes(read, peer):
    print_header("table", "maker", "epsilon", "pairs", "triples", "CPU s")
    for name in ("adult-coded", "diamonds", "credit"):
        codes = read(name) if name == "adult-coded" else coded(read(name), read(name))
        domain = {column: range(top + 1) for column, top in codes.max().items()}
        for epsilon in (0.3, 1, 3) if name == "adult-coded" else (1,):
            show(name, "xpc", epsilon, *with_xpc(codes, domain, epsilon))
        for mechanism in ("MST", "AIM") if peer and name == "adult-coded" else ():
            show(name, mechanism, 1, *with_peer(peer, mechanism, codes))


def raw(read):
    print_header("table", "domain", "pairs", "triples", "CPU s")
    for name in ("adult-train", "diamonds", "credit"):
        table = read(name)
        domain = {
            column: (values.min().item(), values.max().item())
            if values.dtype.kind in "if"
            else list(values.dropna().unique())
            for column, values in table.items()
        }
        for label, given in {"given": domain, "found": None}.items():
            show(name, label, *with_xpc(table, given, 1, lambda rows, t=table: coded(rows, t)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    options = parser(__doc__)
    options.add_argument("--peer", metavar="PYTHON", help="an interpreter that has dpmm")
    options.add_argument("--only", choices=["codes", "raw"])
    arguments = options.parse_args()

    def read(name):
        return xpc.read_table(arguments.shared / "data" / "tables" / f"{name}.csv.gz")

    if arguments.only != "raw":
        public_codes(read, arguments.peer)
    if arguments.only != "codes":
        raw(read)
