import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import saturant as st
from saturant.cli import archives, bench
from saturant.cli.app import execute
from saturant.tools.bench import peers
from tests.api import models
from tests.api.models import normal

A, B = normal(2, 4, 3)
COMMAND = [sys.executable, "-m", "saturant"]
QUICK = "--target=reference"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.pair(), "pair.onnx")
    np.savez("in.npz", left=A, right=B)
    return tmp_path


@pytest.fixture
def saturant(capsys):
    def invoke(*arguments, status=0):
        actual = execute(arguments)
        output = capsys.readouterr()
        assert actual == status, output.err
        return output

    return invoke


def test_a_command_and_the_function_share_an_entry_of_the_cache(saturant):
    saturant("compile", "pair.onnx", "-o", "pair.saturant")
    assert st.compile("pair.onnx").plan.cached


def test_demo_shows_rules_plan_error_and_times(saturant):
    output = saturant("demo").out
    assert all(text in output for text in ("rules fired", "contract", "NumPy", "the reference"))


def test_run_writes_exactly_the_path_given(saturant, folder):
    output = saturant("run", "pair.onnx", "--input", "in.npz", "--output", "result")
    np.testing.assert_equal(dict(np.load("result")), {"total": A + B, "gap": A - B})
    assert sorted(path.name for path in folder.iterdir()) == ["in.npz", "pair.onnx", "result"]
    assert "4x3" in output.out


def test_run_generates_valid_inputs_and_says_so(saturant):
    onnx.save(models.embedding(), "embed.onnx")
    output = saturant("run", "embed.onnx", "--shape=batch=2", "--shape=length=1:9:64", QUICK)
    assert "generated" in output.err
    assert "2x9x4" in output.out


def test_any_tensor_name_is_a_key_and_stays_text(saturant):
    names = ["file", "allow_pickle", "/a/../b:0", "x.npy", "[bold]\x1b[2J"]
    onnx.save(models.named([f"in {name}" for name in names], names), "odd.onnx")
    archives.write_arrays(Path("odd.npz"), {f"in {name}": normal(5, 3) for name in names})
    output = saturant("run", "odd.onnx", "-i", "odd.npz", "-o", "out.npz", QUICK).out
    assert list(np.load("out.npz")) == names
    assert r"[bold]\x1b[2J" in output


def test_a_failed_write_leaves_the_old_file_alone(folder):
    before = Path("in.npz").read_bytes()
    with pytest.raises(st.Error, match="allow_pickle"):
        archives.write_arrays(Path("in.npz"), {"a": A, "b": np.array([None])})
    assert Path("in.npz").read_bytes() == before
    assert len(list(folder.iterdir())) == 2


def twice(path):
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("left", "left.npy"):
            archive.writestr(name, zipfile.ZipFile("in.npz").read("left.npy"))


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "Is a directory"),
        (lambda path: path.write_text("left,right"), "not a whole .npz"),
        (lambda path: path.write_bytes(Path("in.npz").read_bytes()[:-30]), "not a whole .npz"),
        (lambda path: np.savez(path, left=np.array([None]), right=B), "'left' in 'bad.npz'"),
        (twice, "'left' twice"),
        (lambda path: np.savez(path, left=A), "missing input 'right'"),
        (lambda path: np.savez(path, A, B), "no input 'arr_0'"),
        (lambda path: np.savez(path, left=A, right=B.astype(float)), "float64"),
        (lambda path: np.savez(path, left=A, right=B[:1]), "'right'"),
    ],
)
def test_a_bad_archive_is_one_line_of_error(saturant, create, message):
    create(Path("bad.npz"))
    output = saturant("run", "pair.onnx", "--input", "bad.npz", status=2)
    assert (output.out, len(output.err.splitlines())) == ("", 1)
    assert message in output.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run absent.onnx", "absent.onnx"),
        ("run in.npz", "ONNX"),
        ("run pair.onnx -o pair.onnx", "overwrite 'pair.onnx'"),
        ("run pair.onnx -i in.npz -o ./in.npz", "overwrite 'in.npz'"),
        ("run pair.onnx -o absent/out.npz", "no folder"),
        ("run pair.onnx -o .", "is a folder"),
        ("plan pair.onnx --shape n", "NAME=N"),
        ("plan pair.onnx --shape n=1 --shape n=2", "twice"),
        ("plan pair.onnx --shape n=3:2:1", "ascending"),
        ("plan pair.onnx --target tpu", "the choices are"),
        ("plan pair.onnx --without fusion,encodng", "encoding"),
        ("plan pair.onnx --rules absent.egg", "absent.egg"),
        ("plan pair.onnx --max-seconds nan", "seconds"),
        ("plan pair.onnx --threads two", "--threads"),
        ("plan pair.onnx --\x1b[2J", "option"),
        ("plan", "MODEL"),
        ("fly", "fly"),
    ],
)
def test_bad_arguments_exit_with_2(saturant, arguments, message):
    output = saturant(*arguments.split(), status=2)
    assert output.out == ""
    assert message in output.err
    assert "\x1b" not in output.err


def test_plan_json_is_the_programs_plan(saturant):
    flags = ["--input=in.npz", "--without=fusion,encoding", "--threads=3", "--no-cache"]
    output = saturant("plan", "pair.onnx", "--json", *flags)
    program = st.compile("pair.onnx", (A, B), without=["fusion", "encoding"], threads=3)
    assert (json.loads(output.out), output.err) == (program.plan.to_dict(), "")


def test_a_spent_budget_is_a_warning_beside_clean_json(saturant):
    onnx.save(models.layers(), "layers.onnx")
    output = saturant("plan", "layers.onnx", "--json", "--max-nodes=1")
    assert json.loads(output.out)["limits"]
    assert output.err.startswith("warning: ")


def test_bench_checks_and_times_each_runtime(saturant):
    data = json.loads(saturant("bench", "pair.onnx", "--json", "--profile", "--rounds=1").out)
    assert {"saturant", "onnxruntime"} <= set(data["runtimes"])
    assert data["runtimes"]["saturant"]["error"] == 0
    assert data["launch_seconds"]
    assert data["roofline"]["peak_flops"] > 0 and data["roofline"]["rows"][0]["bound"] == "memory"


def test_bench_works_alone(saturant, monkeypatch):
    monkeypatch.setattr(peers, "PEERS", {"no_such_runtime": None})
    output = saturant("bench", "pair.onnx", "--profile", "--rounds=1").out
    assert all(text in output for text in ("the reference", "not installed", "GFLOP/s"))


def test_bench_fails_on_a_wrong_answer(saturant, monkeypatch):
    monkeypatch.setattr(bench, "_oracle", lambda *_: ("the oracle", [A + B, A - B + 1]))
    output = saturant("bench", "pair.onnx", "-i", "in.npz", "--rounds=1", QUICK, status=1)
    assert "differ from the oracle" in output.err


def test_bench_allows_for_a_lower_precision(saturant):
    onnx.save(models.layers(1, 64), "layers.onnx")
    data = json.loads(
        saturant("bench", "layers.onnx", "--precision=int8", "--json", "--rounds=1").out
    )
    assert 1e-3 < data["runtimes"]["saturant"]["error"] < 0.5


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [*COMMAND, "plan", "pair.onnx", QUICK]
    done = subprocess.run(arguments, stdout=writer, stderr=subprocess.PIPE, timeout=120)
    os.close(writer)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")


def test_ctrl_c_is_quiet():
    os.mkfifo("slow.npz")
    arguments = [*COMMAND, "run", "pair.onnx", "--input=slow.npz"]
    # The fifo opens once the command is reading it, and so has started up.
    with subprocess.Popen(arguments, stderr=subprocess.PIPE) as process, open("slow.npz", "wb"):
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=120)[1]
    assert (process.returncode, errors.strip()) == (130, b"")


def test_progress_is_shown_on_a_terminal_and_kept_out_of_stdout():
    screen, terminal = pty.openpty()
    arguments, shown = [*COMMAND, "plan", "pair.onnx", "--json", QUICK], b""
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=terminal, env=environment) as p:
        os.close(terminal)
        with contextlib.suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
        assert json.load(p.stdout)["format"] == 1
    os.close(screen)
    assert b"planning pair.onnx" in shown


def test_an_npy_file_serves_a_model_with_one_input_or_one_output(saturant):
    onnx.save(models.parse("g (float[n, 3] x) => (float[n, 3] y) { y = Neg (x) }"), "one.onnx")
    np.save("x.npy", np.asfortranarray(A.astype(">f4")))
    saturant("compile", "one.onnx", "-i", "x.npy", "-o", "one.saturant")
    report = saturant("plan", "one.onnx", "-i", "x.npy", "--json", "--save", "one.json").out
    assert json.loads(report)["sizes"] == {"n": len(A)}
    for model in ("one.onnx", "one.saturant", "one.json"):
        saturant("run", model, "-i", "x.npy", "-o", f"{model}.npy")
        np.testing.assert_array_equal(np.load(f"{model}.npy"), -A, strict=True)
    saturant("verify", "one.onnx", "-i", "x.npy")
    saturant("compare", "one.onnx", "-i", "x.npy", "--cost", "flops")
    saturant("optimize", "one.onnx", "-i", "x.npy", "-o", "out.onnx")


@pytest.mark.parametrize("command", ["run", "bench", "plan", "verify", "compare"])
def test_an_npy_file_is_refused_for_several_inputs(saturant, command):
    np.save("x.npy", A)
    error = saturant(command, "pair.onnx", "-i", "x.npy", status=2).err
    assert "an .npy file holds one input, but the inputs are 'left', 'right'" in error


def test_an_npy_file_holds_exactly_one_array(saturant):
    error = saturant("run", "pair.onnx", "-o", "out.npy", QUICK, status=2).err
    assert "holds one output, not 'total', 'gap'" in error
    with open("two.npy", "wb") as file:
        np.save(file, A), np.save(file, B)
    assert "more data follows" in saturant("run", "pair.onnx", "-i", "two.npy", status=2).err
