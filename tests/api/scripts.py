"""Runs scripts in processes of their own, which cannot hang the tests."""

import os
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress


def printed(*parts, seconds=180, **options):
    """The words that a script prints. It must succeed, and complain of nothing."""
    script = "\n".join(map(textwrap.dedent, parts))
    command = [sys.executable, "-u", "-W", "ignore::DeprecationWarning", "-c", script]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes, **options) as child:
        try:
            out, errors = child.communicate(timeout=seconds)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
    assert (child.returncode, errors) == (0, ""), out + errors
    return out.split()
