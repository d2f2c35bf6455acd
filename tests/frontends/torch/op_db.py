"""Runs PyTorch's own operator samples through `torch.compile`, and compares with eager.

    python -m tests.frontends.torch.op_db [--target reference] [--update] [NAME ...]

It fails if an operator is wrong, raises, or is not of the kind that op_db.txt lists. `--update`
rewrites that list. docs/pytorch.md states the method. This is a command, since importing the
samples changes settings of PyTorch and Hypothesis for the whole process.
"""

import argparse
import copy
import logging
import sys
import warnings
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from saturant.torch import EagerWarning, backend

SAMPLES = 4
TOLERANCE = 1e-4
#: So many operators share a program, which costs much less than one for each.
GROUP = 12
LISTED = Path(__file__).with_name("op_db.txt")


class Operator(NamedTuple):
    name: str
    function: Any
    samples: list[tuple[tuple[Any, ...], dict[str, Any]]]


class Outcome(NamedTuple):
    kind: str
    """native, pytorch (the back end leaves it), uncaptured (it never gets it), wrong or raises."""
    detail: str = ""


def _unseed():
    """Some entries seed the generator around each call, which hides that they draw from it."""
    for name, module in list(sys.modules.items()):
        if name.startswith("torch.testing._internal") and hasattr(module, "wrapper_set_seed"):
            module.wrapper_set_seed = lambda function, *args, **kwargs: function(*args, **kwargs)


def _fresh(nest):
    """A deep copy keeps a tensor's place in its storage."""
    return pytree.tree_map_only(
        torch.Tensor, lambda x: copy.deepcopy(x) if x.layout is torch.strided else x.clone(), nest
    )


def _is_settled(function, sample):
    """Whether eager runs it, and draws no random number."""
    state, (args, kwargs) = torch.get_rng_state(), _fresh(sample)
    try:
        function(*args, **kwargs)
    except Exception:
        return False
    return torch.equal(state, torch.get_rng_state())


def _spread(items, count):
    """So many of them, at even steps from the first to the last."""
    if len(items) <= count:
        return items
    return [items[at * (len(items) - 1) // (count - 1)] for at in range(count)]


def operator_of(info):
    """An entry with its samples, or None if its inputs do not settle its result."""
    if "empty" in info.name:
        return None
    torch.manual_seed(0)
    given = info.sample_inputs("cpu", torch.float32, set_seed=False)
    samples = _spread([((x.input, *x.args), x.kwargs) for x in given], 4 * SAMPLES)
    settled = [sample for sample in samples if _is_settled(info.op, sample)]
    if 2 * len(settled) < len(samples) or not settled:
        return None
    return Operator(info.full_name, info.op, _spread(settled, SAMPLES))


def _copied(x):
    """PyTorch itself takes the views that end a graph, so a result must not be one."""
    if isinstance(x, tuple | list):
        return [_copied(part) for part in x]
    return x.clone() if isinstance(x, torch.Tensor) else x


def _results(functions, samples):
    return [
        [_copied(function(*args, **kwargs)) for args, kwargs in own]
        for function, own in zip(functions, samples)  # noqa: B905
    ]


def _assert_same(actual, expected):
    for a, b in zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True):
        if isinstance(b, torch.Tensor | float):
            is_exact = isinstance(b, torch.Tensor) and not (b.is_floating_point() or b.is_complex())
            slack = 0 if is_exact else TOLERANCE
            torch.testing.assert_close(a, b, rtol=slack, atol=slack, equal_nan=True)
        else:
            assert a == b, f"{a} is not {b}"


def _run(operators, compiler, is_whole):
    """How one program of these operators fares. Its arguments are compared too, for writes."""
    functions, samples = [x.function for x in operators], [x.samples for x in operators]
    theirs, ours = _fresh(samples), _fresh(samples)
    expected = _results(functions, theirs)
    torch.compiler.reset()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", EagerWarning)
        try:
            compiled = torch.compile(_results, backend=compiler, fullgraph=is_whole, dynamic=False)
            actual = compiled(functions, ours)
        except Exception as error:
            return Outcome("raises", f"{type(error).__name__}: {error}")
    try:
        _assert_same((actual, ours), (expected, theirs))
    except (AssertionError, TypeError, ValueError) as error:
        return Outcome("wrong", str(error))
    left = [str(x.message) for x in caught if issubclass(x.category, EagerWarning)]
    return Outcome("pytorch", left[0]) if left else Outcome("native")


def outcomes(operators, target):
    """By name. A program that is not native is halved, until each operator answers for itself."""

    def compiler(*args):
        return backend(*args, options={"target": target, "cache": False, "threads": 1})

    outcome = _run(operators, compiler, True)
    if outcome.kind != "native" and len(operators) > 1:
        half = len(operators) // 2
        return outcomes(operators[:half], target) | outcomes(operators[half:], target)
    if outcome.kind == "raises" and _run(operators, "aot_eager", True).kind == "raises":
        broken = _run(operators, compiler, False)
        is_right = broken.kind in ("native", "pytorch")
        outcome = outcome._replace(kind="uncaptured") if is_right else broken
    return {x.name: outcome for x in operators}


def sweep(infos, listed, target):
    """The kind of each operator that is not left out. Those that are listed run alone."""
    operators, kinds = list(filter(None, map(operator_of, infos))), {}
    hopeful = [x for x in operators if x.name not in listed]
    groups = [hopeful[at : at + GROUP] for at in range(0, len(hopeful), GROUP)]
    for group in [*groups, *([x] for x in operators if x.name in listed)]:
        for name, (kind, detail) in outcomes(group, target).items():
            kinds[name] = kind
            if kind != (expected := listed.get(name, "native")):
                print(f"{name}: {kind}, not {expected}. {detail[:500]}", flush=True)
    return kinds


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--update", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    _unseed()
    infos = {x.full_name: x for x in op_db if torch.float32 in x.supported_dtypes("cpu")}
    if unknown := set(options.names) - infos.keys():
        parser.error(f"op_db has no {', '.join(sorted(unknown))} in float32")
    listed = dict(line.split() for line in LISTED.read_text().splitlines())
    names = options.names or infos
    kinds = sweep([infos[name] for name in names], listed, options.target)
    counts = [f"{count} {kind}" for kind, count in Counter(kinds.values()).most_common()]
    print(f"of {len(kinds)}: {', '.join(counts)}; {len(names) - len(kinds)} more are left out")
    unasked = {name: kind for name, kind in listed.items() if options.names and name not in names}
    found = unasked | {name: kind for name, kind in kinds.items() if kind != "native"}
    if not {"wrong", "raises"}.isdisjoint(found.values()):
        sys.exit("some operators are wrong or raise")
    if options.update:
        LISTED.write_text("".join(f"{name} {kind}\n" for name, kind in sorted(found.items())))
    elif found != listed:
        sys.exit(f"{LISTED.name} is out of date; if you meant that, run this again with --update")


if __name__ == "__main__":
    main()
