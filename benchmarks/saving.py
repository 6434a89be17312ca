"""From results to a report: `cepip.save`, `cepip demo` on a fresh install, and `cepip run` on real data.

Each runs in a new process, and is timed by its CPU time. Compile the bytecode first, as an installer does.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import SHARED, report

VELMESHEV = SHARED / "real" / "velmeshev.h5ad"
FLAGS = ["--normalize", "--donor-key", "donor", "--where", "cell_type=AST-FB", "--compare", "diagnosis"]


def save_toy(folder):
    """Print the time of a session's first `save`, which imports matplotlib, and of its second."""
    import cepip

    adata = cepip.datasets.toy()
    cepip.tl.cepip(adata, "GOI", donor_key="donor")
    for name in ("first", "second"):
        start = time.process_time()
        cepip.save(adata, Path(folder) / name, n_jobs=1)
        print(time.process_time() - start)


def python(*arguments, **environment):
    """Return the CPU time of a process that is given a new folder as its last argument, and what it printed."""
    with tempfile.TemporaryDirectory() as folder:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [sys.executable, *arguments, folder]
        printed = subprocess.run(command, env=os.environ | environment, check=True, capture_output=True).stdout
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, printed


def main():
    python(__file__)  # fills numba's cache
    first, second = map(float, python(__file__)[1].split())
    report("cepip.save on the toy: a session's first; its second", f"{first:.1f} s; {second:.1f} s")
    with tempfile.TemporaryDirectory() as cache:
        cold = python("-m", "cepip", "demo", "--out", NUMBA_CACHE_DIR=cache)[0]
    report("cepip demo, with an empty numba cache", f"{cold:.1f} s")
    if VELMESHEV.exists():
        _, warm = (python("-m", "cepip", "run", VELMESHEV, *FLAGS, "--out")[0] for _ in range(2))
        report("cepip run on velmeshev's astrocytes, with --compare, warm", f"{warm:.1f} s")


if __name__ == "__main__":
    save_toy(sys.argv[1]) if sys.argv[1:] else main()
