"""Runs the code of docs/architecture.md. As a command, it writes the output into the page."""

import contextlib
import io
import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n.*?^```\n)?", re.MULTILINE | re.DOTALL)


def refreshed():
    """The page, with what each Python block prints in a text block beneath it."""
    names = {}

    def run(example):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(example[1], "layer.py", "exec"), names)
        output = printed.getvalue().rstrip()
        return f"```python\n{example[1]}```\n" + (output and f"\n```text\n{output}\n```\n")

    return EXAMPLE.sub(run, PAGE.read_text("utf-8"))


if __name__ == "__main__":
    PAGE.write_text(refreshed(), "utf-8")
