import gc
import inspect
import re
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import onnx
import pytest

import saturant as st
from saturant.backends.cpu.host import can_run
from saturant.driver import pipeline
from saturant.driver.options import Options
from saturant.frontends.onnx import load
from saturant.graph.target import TARGETS
from tests.api import models
from tests.api.models import normal
from tests.frontends.onnx.models import model as onnx_model


def reference(source, inputs=None, **options):
    return st.compile(source, inputs, target="reference", **options)


def modules_after(code):
    script = f"import sys, saturant as st\n{code}\nprint(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(done.stdout.split())


def test_importing_the_package_loads_nothing_else():
    loaded = modules_after("")
    assert {name for name in loaded if name.startswith("saturant")} == {"saturant"}
    assert "numpy" not in loaded


def test_the_reference_needs_neither_the_engine_nor_llvm():
    code = "st.compile(lambda x: x + 1, st.Spec('float32', (2,)), target='reference')"
    assert not modules_after(code) & {"saturant.engine", "llvmlite", "onnx", "highspy"}


def test_every_public_name_resolves():
    assert all(getattr(st, name).__name__ == name for name in st.__all__)
    assert {"compile", "jit", "Error"} <= set(dir(st))
    assert not hasattr(st, "compyle")


def test_compile_and_options_have_the_same_defaults():
    parameters = inspect.signature(st.compile).parameters
    for name, option in inspect.signature(Options).parameters.items():
        assert parameters[name].default == option.default


@pytest.mark.parametrize("form", [str, Path, onnx.load, load])
def test_every_form_of_a_model_compiles(form, tmp_path):
    onnx.save(models.pair(), tmp_path / "pair.onnx")
    total, gap = reference(form(tmp_path / "pair.onnx"))(normal(2, 3), normal(2, 3))
    np.testing.assert_array_equal(total, 2 * normal(2, 3))
    assert not gap.any()


@pytest.mark.parametrize(
    ("source", "message"),
    [(7, "cannot compile a int"), ("model.pt2", "pt2"), ("absent.onnx", "absent")],
)
def test_what_is_no_source_is_refused(source, message):
    with pytest.raises(st.ModelError, match=message):
        st.compile(source)


def test_a_function_needs_examples():
    with pytest.raises(st.InputError, match="example arguments"):
        st.compile(np.exp)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "tpu"}, "cpu:avx2.*reference"),
        ({"target": "refrence"}, "did you mean 'reference'"),
        ({"target": None}, "no target None"),
        ({"cost": "memroy"}, "roofline, .*or a Python callable"),
        ({"extractor": "best"}, "auto, greedy, ilp"),
        ({"math": ["exact"]}, "exact, rounding, fast"),
        ({"threads": 0}, "from 1 to"),
        ({"threads": True}, "from 1 to"),
        ({"threads": 2.0}, "from 1 to"),
        ({"rules": 3}, "rules takes paths"),
        ({"without": [None]}, "without takes names"),
        ({"without": "fusoin"}, "fusion"),
        ({"budget": 10}, "Budget"),
        ({"progress": "yes"}, "progress"),
        ({"shapes": [("n", 1)]}, "must map"),
        ({"shapes": {"n": -1}}, "zero or more"),
        ({"shapes": {"n": (4, 2, 8)}}, "ascending"),
        ({"shapes": {"n": (1, 2)}}, "low, typical, high"),
        ({"shapes": {"m": 1}}, "'m'.*'n'"),
        ({"shapes": {"m": (1, 2, 3)}}, "'m'.*'n'"),
    ],
)
@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_a_bad_option_is_named_with_its_choices(target, options, message):
    with pytest.raises(st.OptionError, match=message):
        st.compile(models.pair(), **{"target": target} | options)


def test_a_lone_rule_path_or_name_is_a_list_of_one():
    options = Options(rules=Path("mine.egg"), without="fusion")
    assert (options.rule_paths, options.left_out) == ((Path("mine.egg"),), ("fusion",))


@pytest.mark.parametrize(
    ("model", "hints", "sizes", "assumed"),
    [
        (models.embedding, {}, {"batch": 1, "length": 64}, ("batch", "length")),
        (models.layers, {}, {"rows": 128}, ("rows",)),
        (models.layers, {"inputs": (normal(5, 24),)}, {"rows": 5}, ()),
        (models.layers, {"inputs": normal(0, 24)}, {"rows": 1}, ()),
        (models.layers, {"inputs": normal(5, 24), "shapes": {"rows": (1, 9, 9)}}, {"rows": 9}, ()),
        (models.embedding, {"inputs": {"mask": np.ones((2, 3))}}, {"batch": 2, "length": 3}, ()),
        (models.embedding, {"shapes": {"length": 8}}, {"batch": 128}, ("batch",)),
    ],
)
def test_example_sizes(model, hints, sizes, assumed):
    plan = reference(model(), **hints).plan
    assert (plan.sizes, plan.assumed) == (sizes, assumed)
    assert ("assumed sizes" in str(plan)) == bool(assumed)


@pytest.mark.parametrize(("stride", "size"), [(8, 128), (32, 512), (320, 8192)])
def test_an_assumed_size_outlasts_its_strides(stride, size):
    body = f"y = MaxPool<kernel_shape = [{stride}, 1], strides = [{stride}, 1]>(x)"
    plan = reference(onnx_model("float[1, 3, h, w] x", body)).plan
    assert plan.sizes == {"h": size, "w": 128}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"lift": normal(2, 3)}, "did you mean 'left'"),
        ((normal(3),), r"'left' has the shape \[3\]"),
        ((normal(2, 4),), r"must have \[n, 3\]"),
        ((normal(2, 3), normal(4, 3)), "'right'.*n is 2"),
        ("left", "a tuple or a dict"),
    ],
)
def test_examples_that_do_not_fit_are_refused(inputs, message):
    with pytest.raises(st.InputError, match=message):
        reference(models.pair(), inputs)


def test_a_pinned_dimension_is_fixed_and_a_range_is_not():
    pinned = reference(models.layers(), shapes={"rows": 4})
    assert pinned.inputs[0].shape == (4, 24)
    with pytest.raises(st.InputError):
        pinned(normal(5, 24))
    assert reference(models.layers(), shapes={"rows": (1, 2, 3)})(normal(5, 24)).shape == (5, 24)


def test_stages_are_announced_and_timed():
    messages = []
    plan = st.compile(models.pair(), progress=messages.append, cache=False).plan
    stages = ["load", "rules", "saturate", "repeats", "extract", "lower", "generate"]
    assert list(plan.seconds) == stages
    assert [m for m in dict.fromkeys(messages) if m in stages] == stages
    assert list(plan.search_seconds) == [m for m in messages if m.startswith(("logical", "kernel"))]
    assert all(stage in " ".join(str(plan).split()) for stage in (*stages, *plan.search_seconds))


def test_a_foreign_target_can_be_planned_but_not_built():
    foreign = next(name for name, target in TARGETS.items() if not can_run(target))
    report = st.saturate(models.layers(), target=foreign).extract().report
    assert report.target == foreign
    assert "generate" not in report.seconds
    with pytest.raises(st.OptionError, match="cannot run"):
        st.compile(models.layers(), target=foreign)


@pytest.mark.parametrize("traced", [False, True])
def test_a_program_releases_the_weights_that_it_packed(traced):
    x, weights = normal(64, 96), normal(96, 96)
    source = (lambda x: x @ weights) if traced else models.layers(1, 96)
    job = pipeline.load(source, ((x,), {}), Options())
    program = pipeline.build(job)
    matrices = [weakref.ref(c) for c in job.model.graph.constants.values() if c.ndim == 2]
    del job
    gc.collect()
    assert [matrix() is None for matrix in matrices] == [True]
    assert program(x).shape == (64, 96)


def test_a_spent_budget_warns_and_still_gives_the_answer():
    with pytest.warns(st.BudgetWarning):
        program = st.compile(models.layers(), budget=st.Budget(nodes=1))
    assert program.plan.limits
    assert "budget reached" in str(program.plan)
    x = normal(3, 24)
    np.testing.assert_allclose(program(x), reference(models.layers())(x), atol=1e-5)


def test_the_examples_in_the_readme_work(tmp_path):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", readme, re.DOTALL))
    names = {}
    exec(blocks["python"], names)
    assert names["program"].plan.summary.kernels == 1

    (tmp_path / "factor.egg").write_text(blocks["lisp"])
    a, b, c = normal(3, 32, 32)
    program = st.compile(lambda a, b, c: a @ b + a @ c, (a, b, c), rules=tmp_path / "factor.egg")
    assert program.plan.rules_fired["factor-matmul"] >= 1
    np.testing.assert_allclose(program(a, b, c), a @ b + a @ c, atol=1e-4)
