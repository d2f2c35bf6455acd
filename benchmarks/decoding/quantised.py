"""A model in several quantised files, each beside the peers that run such a file."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

from benchmarks.decoding import files, measures
from benchmarks.decoding.files import ONNX, PRUNED
from benchmarks.decoding.measures import CONTEXT, LONG, READ, SHORT
from benchmarks.decoding.runtimes import Genai, LlamaCpp, Saturant
from benchmarks.report import table
from saturant.backends.cpu.host import resolve_target
from saturant.backends.cpu.limits import Limits

OURS, GENAI = "saturant", "onnxruntime-genai"
LLAMAS = {"llama.cpp": False, "llama.cpp, flash attention": True}
#: The formats with 4 bits and one scale for a block, which stand beside each other's peers too.
_ALIKE = (ONNX, "Q4_0")
_RATES = {
    "all": f"reads {READ}, all logits",
    "last": f"reads {READ}, last logits",
    "writes": "writes",
    "long": f"writes after {LONG:,}",
}


class Entrant(NamedTuple):
    format: str
    runtime: str


def _rivals(format: str, rate: str) -> list[Entrant]:
    """The peers of one of saturant's files. In reading, they compute the same logits as it does."""
    if rate == ("last" if format == ONNX else "all"):
        return []
    if format not in _ALIKE:
        return [Entrant(format, name) for name in LLAMAS]
    genai = Entrant(PRUNED if rate == "last" else ONNX, GENAI)
    return [genai, *(Entrant("Q4_0", name) for name in LLAMAS)]


def _same_file(format: str) -> list[Entrant]:
    return [peer for peer in _rivals(format, "writes") if peer.format == format]


class Contest:
    """Opens each runtime when it is first needed, and keeps the figures by runtime and measure."""

    def __init__(self, model: str, formats: Sequence[str], threads: int, **options: Any) -> None:
        self._model, self._formats, self._threads, self._options = model, formats, threads, options
        self._text = files.prose(model, CONTEXT)
        self._open: dict[Entrant, Any] = {}
        self._figures: dict[Entrant, dict[str, float]] = defaultdict(dict)

    def _decoder(self, entrant: Entrant) -> Any:
        if entrant not in self._open:
            _say(f"opening {entrant.format} in {entrant.runtime}")
            file, threads = files.model_file(self._model, entrant.format), self._threads
            if entrant.runtime == OURS:
                self._open[entrant] = Saturant(file, threads=threads, **self._options)
            elif entrant.runtime == GENAI:
                self._open[entrant] = Genai(file, threads, CONTEXT)
            else:
                self._open[entrant] = LlamaCpp(file, threads, CONTEXT, LLAMAS[entrant.runtime])
        return self._open[entrant]

    def measure(self, names: Collection[str], rounds: int) -> None:
        for rate, title in _RATES.items():
            is_reading = rate in ("all", "last")
            if ("reads" if is_reading else rate) not in names:
                continue
            rivals = {format: _rivals(format, rate) for format in self._formats}
            entrants = [x for own, its in rivals.items() if its for x in (Entrant(own, OURS), *its)]
            decoders = {entrant: self._decoder(entrant) for entrant in entrants}
            _say(f"measuring: {title}")
            if is_reading:
                found = measures.reading(decoders, self._text, rounds, every=rate == "all")
            else:
                prompt = LONG if rate == "long" else SHORT
                found = measures.writing(decoders, self._text, rounds, prompt)
            for entrant, value in found.items():
                self._figures[entrant][rate] = value
        for format in self._formats if "kl" in names else ():
            _say(f"measuring: the divergence of {format}")
            file = files.model_file(self._model, format)
            exact = files.exact_logits(file, self._text[:READ], self._threads)
            for entrant in (Entrant(format, OURS), *_same_file(format)):
                value = measures.divergence(self._decoder(entrant), self._text, exact)
                self._figures[entrant]["kl"] = value

    def report(self) -> str:
        peers = sorted(
            {
                GENAI if x.runtime == GENAI else "llama-cpp-python"
                for x in self._open
                if x.runtime != OURS
            }
        )
        header = ("file", "runtime", *_RATES.values(), "KL divergence", "opens in")
        summary = ("file", "reads", "writes", _RATES["long"], "bandwidth", "constants / file", "KL")
        paragraphs = [
            f"{self._model}; {', '.join(f'{peer} {version(peer)}' for peer in peers)}.",
            table(header, self._rows()),
            "Rates are tokens a second in the best round. The divergence is from the file's own "
            "weights in f32, in nats. Opening leaves out the imports.",
            table(summary, map(self._summary, self._formats)),
            "Rates are saturant's over the fastest peer's, and the divergence is over that of the "
            "closest peer on the same file. The bandwidth is the weights' bytes a second in "
            "writing, and what a bare loop reads.",
        ]
        return "\n\n".join(paragraphs)

    def _rows(self) -> Iterator[Sequence[str]]:
        for entrant in sorted(self._open, key=lambda x: (x.format.lower(), x.runtime != OURS, x)):
            figures, decoder = self._figures[entrant], self._open[entrant]
            rates = (_cell(figures, rate, "{:,.0f}") for rate in _RATES)
            opens = f"{decoder.open_seconds:.2f} s"
            if entrant.runtime == OURS:
                opens += f", and {decoder.cold_seconds:.1f} s at first"
            yield *entrant, *rates, _cell(figures, "kl", "{:.5f}"), opens

    def _summary(self, format: str) -> Sequence[str]:
        ours, file = Entrant(format, OURS), files.model_file(self._model, format)
        own, plan = self._figures[ours], self._decoder(ours).program.plan
        ratios = {
            rate: own[rate] / max(self._figures[peer][rate] for peer in _rivals(format, rate))
            for rate in _RATES.keys() & own.keys()
        }
        if "kl" in own:
            ratios["kl"] = own["kl"] / min(self._figures[x]["kl"] for x in _same_file(format))
        bandwidth = "-"
        if "writes" in own:
            streamed = files.streamed_bytes(file)
            limit = Limits(resolve_target(plan.target), self._threads).bandwidth(streamed)
            bandwidth = f"{own['writes'] * streamed / limit:.0%} of {limit / 1e9:.0f} GB/s"
        names = ("all" if format == ONNX else "last", "writes", "long")
        rates = (_cell(ratios, name, "{:.2f}x") for name in names)
        constants = f"{plan.summary.constant_bytes / files.file_bytes(file):.2f}"
        return format, *rates, bandwidth, constants, _cell(ratios, "kl", "{:.2f}x")


def _cell(figures: Mapping[str, float], name: str, form: str) -> str:
    return form.format(figures[name]) if name in figures else "-"


def _say(step: str) -> None:
    print(step, file=sys.stderr, flush=True)
