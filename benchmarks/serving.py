"""What a service pays for MiniLM: the time to its first answer, and its memory."""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import saturant as st
from benchmarks.report import processor, table
from benchmarks.workloads import minilm
from saturant.backends.cpu.host import default_threads

#: Both runtimes take this script, which differs only in its import.
_SERVICE = """
import json, sys, time
import numpy as np
import {library} as runtime

model, inputs, threads, started = sys.argv[1:]
options = runtime.SessionOptions()
options.intra_op_num_threads = int(threads)
session = runtime.InferenceSession(model, options)
feeds = dict(np.load(inputs))
session.run(None, feeds)
seconds = time.time() - float(started)
for _ in range(20):
    session.run(None, feeds)

import psutil
print(json.dumps([seconds, psutil.Process().memory_info().rss]))
"""


def serve(library: str, model: Path, inputs: Path, threads: int) -> tuple[float, int]:
    """The seconds from starting a process to its first answer, and its resident bytes later."""
    script = _SERVICE.format(library=library)
    arguments = map(str, (model, inputs, threads, time.time()))
    seconds, resident = json.loads(
        subprocess.check_output([sys.executable, "-c", script, *arguments])
    )
    return seconds, resident


def import_seconds() -> float:
    """`import saturant` in a new process."""
    script = "import time; t = time.time(); import saturant; print(time.time() - t)"
    return float(subprocess.check_output([sys.executable, "-c", script]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--rounds", type=int, default=7, help="turns for each runtime")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        saved, inputs = Path(folder, "minilm.saturant"), Path(folder, "inputs.npz")
        st.compile(minilm.download(), threads=given.threads).save(saved)
        np.savez(inputs, allow_pickle=False, **minilm.sentences(1, 128))
        models = {"saturant": saved, "onnxruntime": minilm.download()}
        rounds = [
            [serve(library, model, inputs, given.threads) for library, model in models.items()]
            for _ in range(given.rounds)
        ]
    rows = []
    for library, runs in zip(models, zip(*rounds, strict=True), strict=True):
        seconds, resident = zip(*runs, strict=True)
        times = f"{min(seconds) * 1e3:.0f} / {statistics.median(seconds) * 1e3:.0f}"
        rows.append((library, times, f"{statistics.median(resident) / 2**20:.0f}"))
    print(f"{processor()}; MiniLM at 1x128, in a new process each time.\n")
    print(table(("runtime", "to the first answer, minimum / median, ms", "resident, MiB"), rows))
    print(f"\n`import saturant` takes {import_seconds() * 1e3:.1f} ms.")


if __name__ == "__main__":
    main()
