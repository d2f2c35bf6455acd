"""A quantised model beside onnxruntime-genai and llama.cpp. It needs the `decoding` extra."""

from __future__ import annotations

import argparse
import importlib.util
import sys

from benchmarks.decoding import distilgpt2
from benchmarks.report import processor
from benchmarks.workloads.exports import Unavailable
from saturant.backends.cpu.host import default_threads
from saturant.runtime.reports.formatting import counted

ROWS = ("onnx", "Q4_0", "Q8_0", "Q4_K_M")
MEASURES = ("reads", "writes", "long", "kl")
_OTHER_ROWS = ("F16", "Q5_0", "Q5_K_M", "Q6_K", "distilgpt2")
_NEEDED = ("gguf", "llama_cpp", "onnxruntime_genai", "transformers")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.decoding", description=__doc__)
    model = "a Llama or Qwen checkpoint, by its name on Hugging Face or its folder"
    parser.add_argument(
        "model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help=model
    )
    rows = "the model's formats; distilgpt2 is that model in f32, beside onnxruntime"
    parser.add_argument("--rows", nargs="+", choices=(*ROWS, *_OTHER_ROWS), default=ROWS, help=rows)
    parser.add_argument("--measure", nargs="+", choices=MEASURES, default=MEASURES)
    parser.add_argument("--kv-cache", choices=("auto", "f16"), default="auto", help="saturant's")
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--rounds", type=int, default=3, help="turns for each runtime")
    return parser.parse_args()


def _quantised(given: argparse.Namespace, formats: list[str]) -> str:
    if missing := [name for name in _NEEDED if importlib.util.find_spec(name) is None]:
        raise Unavailable(f"this needs {', '.join(missing)}: install the `decoding` extra")
    from benchmarks.decoding.quantised import Contest

    contest = Contest(given.model, formats, given.threads, kv_cache=given.kv_cache)
    contest.measure(given.measure, given.rounds)
    return contest.report()


def main() -> int:
    given = _arguments()
    print(f"{processor()}, {counted(given.threads, 'thread')}.\n")
    try:
        if formats := [row for row in dict.fromkeys(given.rows) if row != "distilgpt2"]:
            print(_quantised(given, formats), end="\n\n")
        return int(
            "distilgpt2" in given.rows and not distilgpt2.compare(given.threads, given.rounds)
        )
    except Unavailable as error:
        sys.exit(str(error))


if __name__ == "__main__":
    sys.exit(main())
