"""How long the commands take to start, beside importing what they depend on."""

import os
import subprocess
import sys
import tempfile

import numpy as np
from common import parser, timed

DEPENDENCIES = "import numba, pandas, pyarrow"


def main():
    options = parser(__doc__)
    options.add_argument("--before", metavar="SRC", help="the source folder of another version")
    chosen = options.parse_args()
    penguins = (chosen.shared / "data/tables/penguins.csv").resolve()
    with tempfile.TemporaryDirectory() as folder:

        def seconds(cache, *arguments):
            environment = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/{cache}"}
            environment |= {"PYTHONPATH": chosen.before} if cache == "before" else {}
            options = {"cwd": folder, "env": environment, "check": True, "capture_output": True}
            return timed(subprocess.run, [sys.executable, *arguments], **options)[1]

        fit, impute = ["fit", penguins, "-o", "m.xpc"], ["impute", "m.xpc", penguins]
        firsts = {
            f"first fit and impute, {cache}": sum(
                seconds(cache, "-m", "xpc", *own) for own in (fit, impute)
            )
            for cache in ["before"] * bool(chosen.before) + ["now"]
        }
        firsts["first demo"] = seconds("b", "-m", "xpc", "demo")
        lines = {"importing the dependencies": ["-c", DEPENDENCIES]} | {
            f"later {own[0]}": ["-m", "xpc", *own]
            for own in (["--help"], ["sample", "m.xpc"], impute, ["demo"])
        }
        # They take turns, so that a busy spell of the machine slows all alike.
        medians = np.median([[seconds("b", *own) for own in lines.values()] for _ in range(5)], 0)
        for name, own in [*zip(lines, medians, strict=True), *firsts.items()]:
            print(f"{name}: {own:.2f} s, {own / medians[0]:.1f}x.")


if __name__ == "__main__":
    main()
