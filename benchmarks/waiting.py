"""How long the commands take to start, beside importing what they depend on."""

import os
import subprocess
import sys
import tempfile

import numpy as np
from common import timed

DEPENDENCIES = "import numba, numpy, pandas, pyarrow.csv, scipy.sparse, sklearn.base, typer"


def main():
    with tempfile.TemporaryDirectory() as folder:

        def python(*arguments):
            environment = os.environ | {"NUMBA_CACHE_DIR": folder}
            command = [sys.executable, *arguments]
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)

        first = timed(python, "-m", "xpc", "demo")[1]
        np.savetxt(f"{folder}/t.csv", np.random.default_rng(0).random((500, 16)) < 0.3, "%d", ",")
        python("-m", "xpc", "fit", "t.csv", "-o", "m.xpc")
        lines = {"importing the dependencies": ["-c", DEPENDENCIES]} | {
            line: ["-m", "xpc", *line.split()] for line in ("--help", "score m.xpc t.csv", "demo")
        }
        # They take turns, so that a busy spell of the machine slows all alike.
        runs = [[timed(python, *line)[1] for line in lines.values()] for _ in range(7)]
        medians = np.median(runs, axis=0)
        for name, seconds in [*zip(lines, medians, strict=True), ("first demo", first)]:
            print(f"{name}: {seconds:.2f} s, {seconds / medians[0]:.2f}x.")


if __name__ == "__main__":
    main()
