"""The CPU back end agrees with the reference on generated programs."""

import random

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import saturant
from saturant.tools.generate.strategies import programs

# After its first ten examples Hypothesis mostly mutates earlier ones. An example costs a whole
# compile, so short searches from several seeds cover more in the time than one long search.
BATCH = 10
#: The long profile has 20,000 programs over the four modes.
BATCHES = 3 if settings().derandomize else settings().max_examples // 4

FAMILIES = st.lists(st.sampled_from(["algebra", "fusion", "encoding"]), min_size=1, unique=True)

MODES = {
    "special": (programs(special=True), {"math": st.just("exact")}),
    "finite": (programs(), {}),
    "fast": (programs(), {"math": st.just("fast")}),
    "without": (programs(), {"without": FAMILIES}),
}


@pytest.mark.parametrize("batch", range(BATCHES))
@pytest.mark.parametrize("mode", MODES)
def test_cpu_agrees_with_the_reference(mode, batch):
    cases, options = MODES[mode]

    @seed(f"{mode} {batch}" if settings().derandomize else random.getrandbits(64))
    @settings(max_examples=BATCH)
    @given(cases, st.fixed_dictionaries({"threads": st.sampled_from([1, 2, 3]), **options}))
    def agrees(case, options):
        reference = saturant.compile(case.graph, target="reference")
        case.check(lambda feeds: reference.run(None, feeds))
        program = saturant.compile(case.graph, target="cpu", **options)
        case.check(lambda feeds: program.run(None, feeds))

    agrees()
