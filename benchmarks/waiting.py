"""How long the commands take to start, beside importing what they depend on."""

import os
import subprocess
import sys
import tempfile

import numpy as np
from common import median_seconds, timed

DEPENDENCIES = "import numba, numpy, pandas, pyarrow.csv, scipy.sparse, sklearn.base, typer"


def main():
    with tempfile.TemporaryDirectory() as folder:

        def python(*arguments):
            environment = os.environ | {"NUMBA_CACHE_DIR": folder}
            command = [sys.executable, *arguments]
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)

        importing = median_seconds(python, "-c", DEPENDENCIES, repeats=7)
        print(f"Importing the dependencies: {importing:.2f} s.")
        found = {"first demo": timed(python, "-m", "xpc", "demo")[1]}
        np.savetxt(f"{folder}/t.csv", np.random.default_rng(0).random((500, 16)) < 0.3, "%d", ",")
        python("-m", "xpc", "fit", "t.csv", "-o", "m.xpc")
        for line in ("--help", "score m.xpc t.csv", "demo"):
            found[line] = median_seconds(python, "-m", "xpc", *line.split(), repeats=7)
        for name, seconds in found.items():
            print(f"{name}: {seconds:.2f} s, {seconds / importing:.2f}x.")


if __name__ == "__main__":
    main()
