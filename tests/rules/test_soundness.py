"""Every built-in rule keeps its promise, as `saturant check` tests it."""

import pytest

from saturant.engine.language.rulebook import FOLDER
from saturant.tools.check.suite import Suite

SUITE, BRIEF = Suite(), Suite(examples=12)
RULES = {rule.name: rule for rule in SUITE.rules}


def title(job):
    """The rules of one job share their examples, and so are one test."""
    first = min(job, key=list(RULES).index)
    return f"{RULES[first].family}/{first}" + f"+{len(job) - 1}" * (len(job) > 1)


def assert_sound(suite, names):
    reports = suite.check(names)
    problems = [report.explain() for report in reports if not report.ok]
    assert not problems, "\n\n".join(problems)
    assert len(reports) == len(names)
    assert min(report.verdict.instances for report in reports) > 0


def is_brief(name):
    """Streams need long axes, and an encoding is compiled."""
    return RULES[name].family not in ("streams", "formats")


@pytest.mark.parametrize("job", [job for job in SUITE.jobs if any(map(is_brief, job))], ids=title)
def test_rules_keep_their_promises_on_a_few_examples(job):
    assert_sound(BRIEF, list(filter(is_brief, job)))


@pytest.mark.slow
@pytest.mark.parametrize("job", SUITE.jobs, ids=title)
def test_rules_pass_the_default_check(job):
    assert_sound(SUITE, job)


def test_every_family_is_checked():
    families = {file.parent.name for file in FOLDER.rglob("*.egg")}
    assert {rule.family for rule in SUITE.rules} == families
