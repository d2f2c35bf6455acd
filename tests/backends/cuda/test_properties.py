"""Generated programs, dense and jagged, give on the device what they should."""

import random

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import saturant
from tests.backends.cuda.targets import TARGET, needs_cupy, planned
from tests.frontends.jagged.chains import Chain, Link, chains
from tests.frontends.jagged.test_chains import LARGE, SMALL, check
from tests.test_equivalence import BATCH, BATCHES, MODES


def seeded(name, examples):
    chosen = seed(name if settings().derandomize else random.getrandbits(64))
    return lambda test: chosen(settings(max_examples=examples)(test))


def dense(mode, name, examples):
    cases, options = MODES[mode]

    @seeded(name, examples)
    @given(cases, st.fixed_dictionaries(options))
    def agrees(case, options):
        program = saturant.compile(case.graph, target=TARGET, **options)
        case.check(lambda feeds: program.run(None, feeds))

    agrees()


def jagged(without, name, examples):
    @seeded(name, examples)
    @given(chains)
    def agrees(chain):
        check(chain, chain.compile(target=TARGET, without=without), SMALL + LARGE)

    agrees()


def test_a_few_dense_programs():
    dense("special", "few", 4)


def test_a_few_jagged_programs():
    jagged((), "few", 2)


@pytest.mark.slow
def test_a_warp_sorts_each_row():
    chain = Chain((Link("top", cap=64), Link("sort"), Link("unique", pad=0)), ("float64",) * 2)
    check(chain, chain.compile(target=TARGET), SMALL + LARGE[1:])


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(BATCHES))
@pytest.mark.parametrize("mode", MODES)
def test_dense_programs(mode, batch):
    dense(mode, f"{mode} {batch}", BATCH)


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(BATCHES))
@pytest.mark.parametrize("without", [(), ("lists", "gather", "concat")], ids=["fused", "apart"])
def test_jagged_programs(without, batch):
    jagged(without, f"{without} {batch}", BATCH)


@needs_cupy
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dense", "jagged"])
def test_generated_programs_compile_for_a_gpu(kind):
    graphs = MODES["special"][0].map(lambda case: (case.graph,))
    functions = chains.map(lambda chain: (chain, *chain.case("mixed", 50, 0)[0]))

    @seeded(kind, BATCH)
    @given(graphs if kind == "dense" else functions)
    def compiles(source):
        binaries = planned(*source, target="cuda:sm_80").gpu_code.binaries.values()
        assert all(x.cubin.startswith(b"\x7fELF") and not x.spill_bytes for x in binaries)

    compiles()
