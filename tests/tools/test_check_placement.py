"""`check` passes the rules of `placement`, and fails those that were made wrong."""

import pytest

from saturant.engine.placement.language import RULES, rules_in
from saturant.tools.check.placement import check_placement_rules


@pytest.mark.parametrize(
    ("old", "new", "culprit", "complaint"),
    [
        (
            '((offered t "cpu")) :name "offer-task"',
            '((offered t "cuda")) :name "offer-task"',
            "offer-task",
            "'cuda' cannot compute",
        ),
        (' (can-compute x "cpu")', "", "offer-cpu-before", "'cpu' cannot compute"),
        (":when ((offered t device))", "", "compute-here", "cannot compute"),
        ("(Made t other) device)", "(Made t other) other)", "compute-there", "no way to have"),
        (" (crosses other device)", "", "compute-there", "no way to have"),
        ("(Transfer (Made t other) device)", "(Kept (Made t other))", "compute-there", "is t"),
        ("((On x device))", '((On x "cpu"))', None, "nothing puts t"),
        ("(is-task t)", '(is-wanted t "cpu")', None, "no way to compute"),
    ],
)
def test_a_mutant_fails(old, new, culprit, complaint):
    text = RULES.read_text("utf-8")
    assert text.count(old) == 1
    rules = rules_in(text.replace(old, new), "mutant.egg")
    failed = [x for x in check_placement_rules(rules, 40, 0) if x.status == "failed"]
    assert [x.rule.name for x in failed] == ([culprit] if culprit else [x.name for x in rules])
    assert complaint in failed[0].detail
