"""PyTorch's own operator samples are right, and only those in op_db.txt are not native."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.frontends.torch.checking import needed

ROOT = Path(__file__).parents[3]


@pytest.mark.slow
def test_the_samples_are_right_and_the_list_is_up_to_date():
    needed("expecttest")
    command = [sys.executable, "-m", "tests.frontends.torch.op_db"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
