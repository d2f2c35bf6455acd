import os

from saturant.tools.check.suite import Suite


def test_every_builtin_rule_keeps_its_promise():
    reports = Suite().run(min(os.cpu_count() or 1, 4))
    problems = [report.explain() for report in reports if not report.ok]
    assert not problems, "\n\n".join(problems)
    assert min(report.verdict.instances for report in reports) > 0
    logical = {"core", "slices", "algebra", "encoding", "lists", "gather"}
    families = {report.verdict.rule.family for report in reports}
    assert {*logical, "kernels", "fusion", "concat"} <= families
