"""Chains of up to six operations equal a plain version that works row by row."""

import pytest
from hypothesis import given, settings

from tests.frontends.jagged.chains import Chain, Link, chains

SMALL = [("short", 9), ("mixed", 40), ("short", 0), ("short", 1), ("empty", 5)]
LARGE = [("huge", 7), ("sparse", 3000), ("mixed", 700)]


def fraction(part):
    return settings(max_examples=max(settings().max_examples // part, 1))


def check(chain, run, batches):
    for kind, count in batches:
        chain.check(run, kind, count)


@given(chains)
def test_plain_columns(chain):
    check(chain, chain, SMALL[:3])


@fraction(2)
@given(chains)
def test_the_reference(chain):
    check(chain, chain.compile(target="reference"), SMALL)


@fraction(16)
@given(chains)
def test_the_cpu(chain):
    check(chain, chain.compile(), SMALL + LARGE)


@pytest.mark.slow
@pytest.mark.parametrize(
    "without", ["lists", "gather", "concat", "fusion", "algebra", ("lists", "gather", "concat"), ()]
)
@fraction(4)
@given(chains)
def test_with_a_family_left_out(without, chain):
    check(chain, chain.compile(without=without), SMALL + LARGE)


@pytest.mark.parametrize("last", ["filter", "repeat"])
def test_counts_that_share_a_place_in_the_pool_are_each_read(last):
    chain = Chain((Link("flip", cap=2), Link("flip", cap=2), Link(last)))
    check(chain, chain.compile(without="gather"), SMALL)


@pytest.mark.parametrize("without", [(), "lists", "gather", "concat"])
def test_rows_that_do_not_line_up_are_not_composed(without):
    links = Link("twin", cap=17, mode="flip_before"), Link("misalign"), Link("flip", cap=3, pad=1)
    chain = Chain(links, ending="concat")
    check(chain, chain.compile(without=without), SMALL + LARGE[:1])
