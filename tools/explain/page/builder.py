"""Gathers what the page shows, and puts it in one file with the style and the scripts."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from saturant.driver.pipeline import generate
from saturant.driver.sources import onnx_model
from saturant.driver.stages import Scheduled
from saturant.graph.errors import InputError, OptionError
from saturant.graph.objective import ROOFLINE, Objective
from saturant.graph.target import EMULATED
from saturant.runtime.reports.text import operations
from saturant.tools.explain.page.derivations import derivations
from saturant.tools.explain.page.listings import listings

_SCRIPTS = (
    "common.js",
    "graph.js",
    "charts.js",
    "tables.js",
    "search.js",
    "derivations.js",
    "details.js",
    "main.js",
)
_STYLES = ("page.css", "derivations.css")


def page(scheduled: Scheduled, run: bool) -> str:
    """Users' names enter it only as JSON, which the scripts show only as text."""
    files = resources.files(__package__)
    script = "\n".join((files / name).read_text("utf-8") for name in _SCRIPTS)
    return Template((files / "page.html").read_text("utf-8")).substitute(
        style="".join((files / name).read_text("utf-8") for name in _STYLES),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(contents(scheduled, run), separators=(",", ":")).replace("<", "\\u003c"),
    )


def contents(scheduled: Scheduled, run: bool) -> dict[str, Any]:
    report = scheduled.report
    calls = iter(scheduled.lowered.schedule.calls)
    (origins, shared), seconds = derivations(scheduled), _predicted(scheduled)
    times = iter(_measured(scheduled) if run and report.target != EMULATED else ())
    kernels = []
    for number, launch in enumerate(report.launches):
        for kernel in launch.kernels:
            entry = {**asdict(kernel), "launch": number, "measured": next(times, None)}
            entry |= {"operations": kernel.ops, "ops": operations(kernel), "rules": None}
            if kernel.kind != "task":
                call = next(calls)
                # Of two calls that make up one kernel, the one that writes its result has its time.
                is_whole = scheduled.plan.kernels[call.kernel].writes in call.tensors
                entry["predicted"] = seconds[call.kernel] * is_whole if seconds else None
                entry |= {"routine": call.routine, **origins[call.kernel]}
            kernels.append(entry)
    return {
        **{k: v for k, v in report.to_dict().items() if k not in ("launches", "regions")},
        "title": _title(scheduled.loaded.source),
        "kernels": kernels,
        "launches": [{"device": x.device, "workers": x.workers} for x in report.launches],
        "bodies": len(report.regions),
        "code": listings(scheduled),
        **shared,
    }


def _title(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        return Path(source).name
    if (model := onnx_model(source)) is not None:
        return model.graph.name or "model"
    return str(getattr(source, "__name__", type(source).__name__))


def _predicted(scheduled: Scheduled) -> Sequence[float] | None:
    """The seconds of each kernel: by the plan's own model if that gives any, or the roofline."""
    if scheduled.plan.search.unit == "seconds":
        return [kernel.cost for kernel in scheduled.plan.kernels]
    if scheduled.chosen.search is None:
        return None
    from saturant.tools.explain.pricing import kernel_costs

    return kernel_costs(scheduled, Objective.of(ROOFLINE))


def _measured(scheduled: Scheduled) -> list[float]:
    """The seconds of each kernel, if the plan runs on this machine and on the example inputs."""
    from saturant.driver.measure.stopwatch import least_launch_seconds

    try:
        program = generate(scheduled)
        names = (x.name for x in program.inputs)
        feeds = dict(zip(names, scheduled.loaded.example_inputs(), strict=True))
        scheduled.loaded.progress("timing")
        return least_launch_seconds(partial(program.time_kernels, feeds))
    except (InputError, OptionError) as error:
        warnings.warn(f"the page has no measured times: {error}", stacklevel=4)
        return []
