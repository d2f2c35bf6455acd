"""Every built-in rule keeps its promise, as `saturant check` tests it."""

import pytest

from saturant.engine.language.plain import CHAINS, PLACEMENT
from saturant.engine.language.rulebook import FOLDER, KERNEL, LOGICAL
from saturant.tools.check.suite import Suite

SUITE = Suite()


def assert_sound(names):
    reports = SUITE.check(names)
    problems = [report.explain() for report in reports if not report.ok]
    assert not problems, "\n\n".join(problems)
    assert len(reports) == len(names)
    assert min(report.verdict.instances for report in reports) > 0


def test_kernel_rules_keep_their_promises():
    """They are one item, since each plan that runs counts for all the rules behind it."""
    assert_sound([x.name for x in SUITE.rules if KERNEL.holds(x) and x.family != "streams"])


@pytest.mark.slow
def test_so_do_those_that_need_long_axes():
    assert_sound([rule.name for rule in SUITE.rules if KERNEL.holds(rule)])


def test_chains_compute_what_their_kernels_do():
    assert_sound([rule.name for rule in SUITE.rules if rule.family == CHAINS])


def marks(rule):
    """Instances of rules about long axes take long to find."""
    return [pytest.mark.slow] * rule.span.file.endswith(("joins.egg", "stages.egg"))


@pytest.mark.parametrize(
    "rule",
    [
        pytest.param(rule, marks=marks(rule))
        for rule in SUITE.rules
        if LOGICAL.holds(rule) and rule.family != CHAINS
    ],
    ids=lambda rule: f"{rule.family}/{rule.name}",
)
def test_a_logical_rule_keeps_its_promise(rule):
    assert_sound([rule.name])


def test_every_family_is_checked():
    """But for placement, which is not written in the rule language."""
    families = {file.parent.name for file in FOLDER.rglob("*.egg")} - {PLACEMENT}
    assert {rule.family for rule in SUITE.rules} == families
