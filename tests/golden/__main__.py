"""Refreshes the golden plans, and shows what changed."""

from tests.golden.architectures import ARCHITECTURES
from tests.golden.text import compare, path

for name in ARCHITECTURES:
    text, diff = compare(name)
    if diff:
        print(diff)
        path(name).write_text(text)
