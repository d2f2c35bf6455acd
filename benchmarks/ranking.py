"""Whether the calibrated roofline ranks a model's plans as the clock does.

Each model's plans are the first distinct ones that `benchmarks.variety` gives. They are timed in
turns, and a plan's time is its fastest call.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import saturant as st
from benchmarks.variety import varied_plans
from benchmarks.workloads import minilm
from benchmarks.workloads.models import HELD_OUT, MOBILENET, MODELS
from saturant.backends.cpu.host import default_threads
from saturant.driver import pipeline
from saturant.driver.cache.entries import Cache
from saturant.driver.devices import load_profile, profile_document
from saturant.driver.options import Options
from saturant.driver.sources import split_inputs
from saturant.runtime.reports.formatting import duration
from saturant.system.forks import collector_paused
from saturant.system.json_files import write_json
from saturant.tools.bench.calibration import calibrate
from saturant.tools.bench.peers import Feeds
from saturant.tools.bench.timing import TOLERANCE, Method, difference, race
from saturant.tools.explain.pricing import cost_under

_EXPORTED = {**MODELS, "mobilenet-v2": MOBILENET, **HELD_OUT}
#: Neighbours take about as long to compile, which they do side by side.
USUAL = ("minilm", "mobilenet-v2", "resnet-50", "dinov2-small", "distilgpt2", "clip-text")
NAMES = (*USUAL, *HELD_OUT)
_PROFILE, _PREDICTIONS = "profile.json", "predictions.json"
#: The models that are compiled at once. Their plans may take 13 GB of disk.
_ABREAST = 2


def _feeds(name: str) -> Feeds:
    return _EXPORTED[name].feeds() if name in _EXPORTED else minilm.sentences(8, 128)


def compile_plans(name: str, folder: Path, count: int, with_smallest: bool) -> None:
    """Saves so many of a model's plans, and last of all the seconds that are predicted for each."""
    own, profile = folder / name, folder / _PROFILE
    own.mkdir(exist_ok=True)
    model = _EXPORTED[name].file() if name in _EXPORTED else minilm.download()
    options = Options(cost=profile, threads=load_profile(profile).cores)
    loaded = pipeline.load(model, split_inputs(_feeds(name)), options)
    cache, seen, predicted = Cache.open(options), [], {}
    for label, chosen in varied_plans(loaded, with_smallest):
        with collector_paused():
            plan = pipeline.lower(chosen)
            code = Counter(plan.lowered.routines[x.routine] for x in plan.lowered.schedule.calls)
            if code in seen:
                continue
            seen.append(code)
            predicted[label] = cost_under(plan, profile)
            # Plans share most of their kernels, whose code the compile cache then has.
            program = pipeline.generate(replace(plan, loaded=replace(plan.loaded, cache=cache)))
            st.Program.of(program).save(own / f"{label}.saturant")
        if len(predicted) == count:
            break
    write_json(own / _PREDICTIONS, predicted)


def spearman(a: Sequence[float], b: Sequence[float]) -> float:
    """The correlation of the ranks. Equal values share their mean rank."""
    pairs = (np.subtract.outer(x, x) for x in (a, b))
    return float(np.corrcoef([np.sign(differences).sum(1) for differences in pairs])[0, 1])


def time_plans(name: str, folder: Path, rounds: int, verbose: bool) -> str:
    """A model's row of the table. All its plans must give the same results."""
    predicted, feeds = json.loads((folder / name / _PREDICTIONS).read_text()), _feeds(name)
    programs = {label: st.load(folder / name / f"{label}.saturant") for label in predicted}
    runs = {label: partial(program.run, None, feeds) for label, program in programs.items()}
    expected = runs["chosen"]()
    for label, run in runs.items():
        assert difference(run(), expected, scaled=True) < TOLERANCE, f"{name}, {label}"
    method = Method(rounds, turn_seconds=0.03, turn_calls=1, pause_seconds=0.005)
    times = {label: timing.minimum for label, timing in race(runs, method).items()}
    fastest = min(times.values())
    if verbose:
        print(f"\n| {name} | predicted | measured | over the fastest |\n" + "| --- " * 4 + "|")
        for label in sorted(predicted, key=predicted.__getitem__):
            both = f"{duration(predicted[label])} | {duration(times[label])}"
            print(f"| {label} | {both} | {times[label] / fastest:.3f} |", flush=True)
    cells = (
        name,
        str(len(times)),
        f"{duration(fastest)} to {duration(max(times.values()))}",
        f"{spearman([*predicted.values()], [*times.values()]):.2f}",
        f"{times['chosen'] / fastest:.3f}",
        f"{predicted['chosen'] / times['chosen'] - 1:+.1%}",
    )
    return f"| {' | '.join(cells)} |"


def _rows(arguments: argparse.Namespace, folder: Path) -> list[str]:
    if not (folder / _PROFILE).exists():
        profile = arguments.profile or calibrate(threads=arguments.threads)
        write_json(folder / _PROFILE, profile_document(profile))
    names, rows = list(dict.fromkeys(arguments.names or USUAL)), []
    settings = {"count": arguments.plans, "with_smallest": arguments.smallest}
    compile_one = partial(compile_plans, folder=folder, **settings)
    abreast = min(default_threads(), _ABREAST)
    for start in range(0, len(names), abreast):
        some = names[start : start + abreast]
        missing = [name for name in some if not (folder / name / _PREDICTIONS).exists()]
        with ProcessPoolExecutor(abreast, multiprocessing.get_context("spawn")) as workers:
            list(workers.map(compile_one, missing))
        for name in some:
            rows.append(time_plans(name, folder, arguments.rounds, arguments.verbose))
            if not arguments.keep:
                shutil.rmtree(folder / name)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ranking", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"of {', '.join(NAMES)}; by default the first {len(USUAL)}")
    add("--plans", type=int, default=20, help="how many for each model")
    add("--rounds", type=int, default=8, help="turns for each plan")
    add("--threads", type=int, help="to calibrate for; by default all")
    add("--profile", type=Path, help="from `saturant calibrate`; by default anew")
    add("--keep", type=Path, metavar="FOLDER", help="holds the profile and plans for a rerun")
    add("--smallest", action="store_true", help="add the plan of least memory, a long search")
    add("--verbose", action="store_true", help="list every plan")
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(NAMES):
        parser.error(f"there is no {name!r}; the choices are {', '.join(NAMES)}")
    if arguments.plans < 2 or arguments.rounds < 1:
        parser.error("it takes at least two plans and one round")
    arguments.profile = arguments.profile and load_profile(arguments.profile)
    with tempfile.TemporaryDirectory() as temporary:
        (folder := arguments.keep or Path(temporary)).mkdir(parents=True, exist_ok=True)
        rows = _rows(arguments, folder)
    columns = "plans | their times | rank correlation | chosen over fastest | its prediction"
    print(f"\n| model | {columns} |\n" + "| --- " * 6 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
