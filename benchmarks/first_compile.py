"""Times the first compiles of a process, from before `import saturant`, and prints them as JSON.

`benchmarks.compile_time` runs this file as a script. It uses only the public names, so that it
can time an older checkout too.

    first_compile.py                        two small functions, each with its first call
    first_compile.py MODEL FEEDS            a model, with example inputs from an .npz file
    first_compile.py MODEL FEEDS RULES      `saturant plan` of it, with a file of rules
"""

import contextlib
import io
import json
import resource
import runpy
import sys
import time
from pathlib import Path

import numpy as np


def dense(x, weights, bias):
    return np.maximum(x @ weights + bias, 0)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def functions():
    x, weights, bias = (np.ones(shape, np.float32) for shape in ((64, 128), (128, 32), (32,)))
    start = time.perf_counter()
    import saturant as st

    st.compile(dense, (x, weights, bias))(x, weights, bias)
    middle = time.perf_counter()
    st.compile(softmax, (x,))(x)
    return {"seconds": middle - start, "next": time.perf_counter() - middle}


def plan(path, feeds, rules):
    sys.argv[1:] = "plan", path, "--input", feeds, "--rules", rules
    start = time.perf_counter()
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            runpy.run_module("saturant", run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise
    return {"seconds": time.perf_counter() - start}


def model(path, feeds):
    inputs = dict(np.load(feeds))
    start = time.perf_counter()
    import saturant as st

    program = st.compile(path, inputs)
    seconds = time.perf_counter() - start
    program.run(None, inputs)
    return {"seconds": seconds, "cached": program.plan.cached, "peak": peak_bytes()}


def peak_bytes():
    """On Linux `ru_maxrss` would include what the parent held when it started this process."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith("VmHWM"))


if __name__ == "__main__":
    print(json.dumps({1: functions, 3: model, 4: plan}[len(sys.argv)](*sys.argv[1:])))
