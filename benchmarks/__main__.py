"""Runs workloads beside the installed peers, and prints Markdown tables."""

from __future__ import annotations

import argparse
import os
import sys
from functools import partial
from pathlib import Path

from benchmarks import jagged
from benchmarks.chart import chart
from benchmarks.compiles import fresh
from benchmarks.report import markdown
from benchmarks.workloads import detection, fusion, minilm, speech, transcription
from benchmarks.workloads.exports import Unavailable
from benchmarks.workloads.models import HELD_OUT, LONG_GPT2, MOBILENET, MODELS
from benchmarks.workloads.workload import measure
from saturant.backends.cpu.host import default_threads
from saturant.tools.bench.timing import Method

WORKLOADS = {
    "minilm": minilm.minilm,
    "minilm-quantised": minilm.minilm_quantised,
    **{name: model.workload for name, model in {**MODELS, **HELD_OUT}.items()},
    "resnet-50-fast": partial(MODELS["resnet-50"].workload, math="fast"),
    "distilgpt2-long": LONG_GPT2.workload,
    "mobilenet-v2": MOBILENET.workload,
    "detr": detection.detr,
    transcription.FIRST.name: transcription.first_step,
    transcription.LATER.name: transcription.later_step,
    **{name: partial(speech.piper, voice) for name, voice in speech.VOICES.items()},
    **{name: partial(speech.kokoro, name) for name in speech.KOKORO_FILES},
    "gelu-norm": fusion.gelu_norm,
    "masked-softmax": fusion.masked_softmax,
}
#: The models that come as several files.
GROUPS = {"whisper-tiny": [name for name in WORKLOADS if name.startswith("whisper-tiny-")]}
NAMES = (*WORKLOADS, *GROUPS, "jagged")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(NAMES)}; by default all")
    parser.add_argument("--threads", type=int, help="by default, every usable core")
    parser.add_argument("--rounds", type=int, default=Method.rounds, help="turns for each runtime")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the ratios too")
    parser.add_argument(
        "--quick", action="store_true", help="time no compile, and no peer but onnxruntime"
    )
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(NAMES):
        parser.error(f"there is no workload {name!r}; they are {', '.join(NAMES)}")
    if min(arguments.rounds, 1 if arguments.threads is None else arguments.threads) < 1:
        parser.error("--threads and --rounds must be 1 or more")

    # It would hold NumPy to the kernels of an older processor.
    os.environ.pop("OPENBLAS_CORETYPE", None)
    method, outcomes = Method(rounds=arguments.rounds), {}
    given, status = arguments.names or NAMES, 2
    names = dict.fromkeys(part for name in given for part in GROUPS.get(name, [name]))
    if "jagged" in names:
        print("measuring jagged", file=sys.stderr)
        status = jagged.report(jagged.Setup(arguments.threads or default_threads(), method))
    for name in filter(WORKLOADS.__contains__, names):
        print(f"measuring {name}", file=sys.stderr)
        try:
            # No workload's threads or memory outlive it.
            outcomes[name] = fresh(
                measure, WORKLOADS[name], arguments.threads, method, arguments.quick
            )
        except Unavailable as error:
            print(f"skipped {name}: {error}", file=sys.stderr)
    if not outcomes:
        return status
    print(markdown(outcomes))
    if arguments.chart:
        arguments.chart.write_text(chart(outcomes))
    is_wrong = any(max(x.errors.values()) >= x.max_error for x in outcomes.values())
    return int(is_wrong or status == 1)


if __name__ == "__main__":
    sys.exit(main())
