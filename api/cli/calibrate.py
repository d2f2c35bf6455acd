"""`saturant calibrate`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

from saturant.cli.destinations import check_destinations
from saturant.cli.flags import AsJson
from saturant.cli.terminal import complain, progress_display, say, say_json
from saturant.driver.devices import profile_document
from saturant.graph.objective import DeviceProfile
from saturant.runtime.reports.formatting import duration, memory, table, work
from saturant.system.json_files import write_json
from saturant.system.writing import is_stream


def calibrate(
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE.json", help="Where to write it, for --cost."),
    ] = None,
    target: Annotated[str, Option(metavar="NAME", help="A CPU target that runs here.")] = "cpu",
    threads: Annotated[
        int | None, Option(metavar="N", help="Threads to run on; by default, every usable core.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure this machine's rates, as a device profile for the roofline model."""
    from saturant.tools.bench import calibration

    check_destinations(output)
    with progress_display("calibrating") as progress:
        profile = calibration.calibrate(target, threads, progress)
    if output is not None:
        check_destinations(output)
        write_json(output, profile_document(profile), indent=2)
        complain("note", f"wrote {str(output)!r}; give it as --cost to plan with it")
    if as_json or output is None:
        say_json(profile_document(profile))
    elif not is_stream(output):
        say(profile.name, *table(_rows(profile), "<>"))


def _rows(profile: DeviceProfile) -> list[tuple[str, str]]:
    levels = [(f"cache of {memory(int(x.bytes))}", x.bytes_per_second) for x in profile.caches]
    levels.append(("memory", profile.memory_bytes_per_second))
    return [
        ("contractions", f"{work(int(profile.product_flops))}/s"),
        ("other arithmetic", f"{work(int(profile.map_flops))}/s"),
        ("a scattered element", duration(1 / profile.scattered_per_second)),
        *((label, f"{memory(int(rate))}/s") for label, rate in levels),
        ("a launch", duration(profile.launch_seconds)),
    ]
