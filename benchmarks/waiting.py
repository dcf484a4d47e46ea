"""How long the commands take to start, beside importing what they depend on."""

import os
import subprocess
import sys
import tempfile

import numpy as np
from common import parser, timed

DEPENDENCIES = "import numba, numpy, pandas, pyarrow.csv, scipy.sparse, sklearn.base, typer"


def main():
    penguins = (parser(__doc__).parse_args().shared / "data/tables/penguins.csv").resolve()
    with tempfile.TemporaryDirectory() as folder:

        def seconds(cache, *arguments):
            environment = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/{cache}"}
            options = {"cwd": folder, "env": environment, "check": True, "capture_output": True}
            return timed(subprocess.run, [sys.executable, *arguments], **options)[1]

        fit, impute = ["fit", penguins, "-o", "m.xpc"], ["impute", "m.xpc", penguins]
        firsts = {
            "first fit and impute": sum(seconds("a", "-m", "xpc", *own) for own in (fit, impute)),
            "first demo": seconds("b", "-m", "xpc", "demo"),
        }
        lines = {"importing the dependencies": ["-c", DEPENDENCIES]} | {
            f"later {own[0]}": ["-m", "xpc", *own] for own in (["--help"], impute, ["demo"])
        }
        # They take turns, so that a busy spell of the machine slows all alike.
        medians = np.median([[seconds("b", *own) for own in lines.values()] for _ in range(5)], 0)
        for name, own in [*zip(lines, medians, strict=True), *firsts.items()]:
            print(f"{name}: {own:.2f} s, {own / medians[0]:.1f}x.")


if __name__ == "__main__":
    main()
