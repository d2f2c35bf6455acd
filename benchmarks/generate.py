"""A `transformers` model's `generate`, in PyTorch and under `torch.compile`.

Each runtime has a fresh process, which gives its peak memory. Those then take turns to be timed.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

from benchmarks.report import processor, table

MODELS = {
    "distilgpt2": "distilbert/distilgpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "t5": "google-t5/t5-small",
}
PROMPT = "translate English to German: The compiler turns a model into machine code."
#: The back end and the options of each. All but eager start with an empty cache.
RUNTIMES: dict[str, tuple[str, dict[str, Any]]] = {
    "eager": ("", {}),
    "saturant": ("saturant", {}),
    "frozen": ("saturant", {"freeze": True}),
    "inductor": ("inductor", {}),
}


class FirstCall(NamedTuple):
    tokens: list[list[int]]
    seconds: float
    share: float
    """The seconds in the back end: its import, its calls, and the first run of each graph."""
    graphs: int
    peak_bytes: int


class TimedBackend:
    """Counts a back end's graphs, and the time that they take beyond Dynamo's own."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self.name, self.options, self.seconds, self.graphs = name, options, 0.0, 0

    def __call__(self, module: Any, examples: Any) -> Callable[..., Any]:
        import torch

        start, is_first = time.perf_counter(), True
        keywords = {"options": self.options} if self.options else {}
        compiled = torch._dynamo.lookup_backend(self.name)(module, examples, **keywords)
        self.seconds += time.perf_counter() - start
        self.graphs += 1

        def run(*args: Any) -> Any:
            nonlocal is_first
            start, results = time.perf_counter(), compiled(*args)
            self.seconds += (time.perf_counter() - start) * is_first
            is_first = False
            return results

        return run


def generator(
    name: str, backend: Any, cache: str, tokens: int, batch: int = 1
) -> Callable[[], list[list[int]]]:
    """A function that generates so many tokens greedily. Without a back end it is eager."""
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    has_encoder = transformers.AutoConfig.from_pretrained(MODELS[name]).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(MODELS[name], dtype=torch.float32).eval()
    prompt = transformers.AutoTokenizer.from_pretrained(MODELS[name])(
        [PROMPT] * batch, return_tensors="pt"
    )
    if backend:
        model.forward = torch.compile(model.forward, backend=backend)
    settings = {"max_new_tokens": tokens, "min_new_tokens": tokens, "do_sample": False}
    settings |= {"cache_implementation": cache} if cache == "static" else {}
    return lambda: model.generate(**prompt, **settings, pad_token_id=0).tolist()


def serve(pipe: Any, runtime: str, folder: str, arguments: argparse.Namespace) -> None:
    """Reports the first call, and then times one more whenever it is asked to."""
    os.environ["SATURANT_CACHE"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
    warnings.filterwarnings("error", "PyTorch runs")
    backend = TimedBackend(*RUNTIMES[runtime])
    settings = arguments.cache, arguments.tokens, arguments.batch
    generate = generator(arguments.name, backend.name and backend, *settings)
    start, tokens = time.perf_counter(), generate()
    seconds = time.perf_counter() - start
    generate()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10 * (sys.platform != "darwin")
    pipe.send(FirstCall(tokens, seconds, backend.seconds, backend.graphs, peak))
    while pipe.recv():
        start = time.perf_counter()
        generate()
        pipe.send(time.perf_counter() - start)


def started(stack: ExitStack, *given: Any) -> tuple[Any, FirstCall]:
    """The pipe to a process that `serve`s until the stack is closed, and its report."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs, *given))
    process.start()
    theirs.close()
    stack.callback(process.join)
    report = ours.recv()
    stack.callback(ours.send, False)
    return ours, report


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generate", description=__doc__)
    parser.add_argument("name", choices=MODELS, nargs="?", default="distilgpt2")
    parser.add_argument("--cache", choices=("dynamic", "static"), default="dynamic")
    parser.add_argument("--also", choices=("frozen", "inductor"), nargs="+", default=())
    parser.add_argument("--tokens", type=int, default=32, help="new tokens in each call")
    parser.add_argument("--batch", type=int, default=1, help="prompts in each call")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each runtime")
    arguments = parser.parse_args()
    pipes, cold, warm = {}, {}, {}
    with ExitStack() as stack:
        for runtime in ("eager", "saturant", *arguments.also):
            given = runtime, stack.enter_context(tempfile.TemporaryDirectory()), arguments
            if runtime != "eager":
                with ExitStack() as first:
                    _, cold[runtime] = started(first, *given)
            pipes[runtime], warm[runtime] = started(stack, *given)
        best = dict.fromkeys(pipes, float("inf"))
        for _ in range(arguments.rounds):
            for runtime, pipe in pipes.items():
                time.sleep(0.05)  # The last one's threads go to sleep.
                pipe.send(True)
                best[runtime] = min(best[runtime], pipe.recv())
    eager, rows = warm["eager"], []
    for runtime, seconds in best.items():
        calls = [x[runtime] for x in (cold, warm) if runtime in x]
        rows.append(
            (
                runtime,
                f"{seconds / arguments.tokens * 1e3:.2f}",
                f"{best['eager'] / seconds:.2f}x",
                " / ".join(f"{x.peak_bytes / 2**20:.0f}" for x in calls),
                f"{max(x.peak_bytes for x in calls) / eager.peak_bytes:.2f}x",
                str(calls[0].graphs),
                " / ".join(f"{x.seconds:.1f}" for x in calls),
                " / ".join(f"{x.share:.2f}" for x in calls),
            )
        )
    print(f"{arguments.name} with a {arguments.cache} cache on {processor()}")
    print("Pairs are with an empty compile cache, and then with a full one in a new process.\n")
    head = "runtime", "ms a token", "speed-up", "peak MiB", "of eager's", "graphs"
    print(table((*head, "first call, s", "the back end's share, s"), rows))
    return int(any(x.tokens != eager.tokens for x in (*cold.values(), *warm.values())))


if __name__ == "__main__":
    raise SystemExit(main())
