"""What the rules ask about the elements of constants, asked of every layer's.

Rules see weights in no other way. So with weights that give the same answers, they would have
filled the same e-graph.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from saturant.engine.language.helpers.contents import ConstantFormula, Contents
from saturant.engine.language.model import Kind, Rule, Sort
from saturant.engine.language.stages import Question, stages_of
from saturant.engine.repeats.shortening import Shortened
from saturant.graph.dtypes import Array
from saturant.graph.graph import Graph, Node
from saturant.graph.interpreter import interpret
from saturant.graph.ops import core
from saturant.graph.reachability import reachable

Asked = tuple[str, int, tuple[Any, ...]]
"""A rule, the place of a question among its stages, and the inputs.

In place of a constant's elements is the position of its formula, and then their other fields.
"""
Outcome = tuple[Any, ...] | None
"""All that matters of an answer. None if the rule does not fire."""


class Questionnaire(NamedTuple):
    formulas: Sequence[Node]
    outcomes: dict[Asked, frozenset[Outcome]]
    """Each that some layer gave."""


class WeightFindings:
    """What is known of one model's weights, however it is shortened."""

    def __init__(self) -> None:
        self.numbers: dict[Hashable, int] = {}
        self.contents: dict[Hashable, Contents] = {}
        self.answers: dict[Hashable, list[Any] | None] = {}


class WeightReader:
    """Answers for a whole model. A rule fires if it would in any layer, so that no plan is missed.

    Where the layers differ the match is doubtful, and the plan has to be proved without it.
    """

    def __init__(self, short: Shortened, rules: Iterable[Rule], known: WeightFindings) -> None:
        self._short, self._rules = short, {rule.name: rule for rule in rules}
        self._digests = [short.digests(shift) for shift in range(short.dropped + 1)]
        self._formulas: list[Node] = []
        self.questionnaire = Questionnaire(self._formulas, {})
        self.odd: set[str] = set()
        """The digests of the weights that answered otherwise than most layers' did."""
        self.doubts: dict[Rule, set[Contents]] = {}
        """What the doubtful matches of each rule looked at."""
        self._positions: dict[ConstantFormula | Node, int] = {}
        self._names: list[list[int | None]] = [[] for _ in self._digests]
        self._numbers, self._contents, self._answers = known.numbers, known.contents, known.answers

    @property
    def has_outside_rules(self) -> bool:
        return any(not self._rules[x[0]].written.builtin for x in self.questionnaire.outcomes)

    def answer(self, question: Question, inputs: Sequence[Any]) -> list[Any] | None:
        """The engine's own rules only pass contents on, and look at none."""
        if (rule := question.rule).name not in self._rules:
            return question.answer(inputs)
        plain = tuple(self._plain(x) if isinstance(x, Contents) else x for x in inputs)
        answers = self._at_each_shift(question, plain)
        outcomes = {shift: _outcome(question, x) for shift, x in answers.items()}
        asked = rule.name, stages_of(rule).index(question), plain
        self.questionnaire.outcomes[asked] = frozenset(counts := Counter(outcomes.values()))
        if len(counts) > 1:
            self.doubts.setdefault(rule, set()).update(x for x in inputs if isinstance(x, Contents))
            ((usual, _),) = counts.most_common(1)
            self._note_odd(question, plain, [at for at, x in outcomes.items() if x != usual])
        shift = next((at for at, x in answers.items() if x is not None), 0)
        if answers[shift] is None or all(x.sort is not Sort.Contents for x in question.outputs):
            return answers[shift]
        pairs = zip(inputs, self._inputs(question, plain, shift) or (), strict=True)
        return question.answer(
            [y.under(x.formula) if isinstance(x, Contents) else x for x, y in pairs]
        )

    def agrees(self, earlier: Questionnaire) -> bool:
        """Whether a search that had those answers would do for these weights."""
        self._formulas[:] = earlier.formulas
        for (name, place, plain), known in earlier.outcomes.items():
            question = stages_of(self._rules[name])[place]
            assert isinstance(question, Question)
            answers = self._at_each_shift(question, plain).values()
            if not known.issuperset(_outcome(question, x) for x in answers):
                return False
        return True

    def _plain(self, contents: Contents) -> tuple[Any, ...]:
        assert contents.formula
        stack, positions = [contents.formula], self._positions
        while stack:
            if missing := [x for x in stack[-1].operands if x not in positions]:
                stack += missing
                continue
            top = stack.pop()
            node = Node(top.op, tuple(positions[x] for x in top.operands), top.type)
            positions[top] = positions.setdefault(node, len(self._formulas))
            self._formulas += [node] * (positions[top] == len(self._formulas))
        return positions[contents.formula], contents.spread, contents.bytes, contents.least_bytes

    def _at_each_shift(
        self, question: Question, plain: Sequence[Any]
    ) -> dict[int, list[Any] | None]:
        """No weight is looked at twice. Those that come before the run have no shift."""
        found = {}
        for shift in range(len(self._digests)):
            if (inputs := self._inputs(question, plain, shift)) is not None:
                if (key := (question, *inputs)) not in self._answers:
                    self._answers[key] = question.answer(inputs)
                found[shift] = self._answers[key]
        return found

    def _inputs(self, question: Question, plain: Sequence[Any], shift: int) -> list[Any] | None:
        names, inputs = self._named(shift), list(plain)
        for place, variable in enumerate(question.inputs):
            if variable.sort is Sort.Contents:
                at, *fields = plain[place]
                if names[at] is None:
                    return None
                new = Contents(partial(self._value, at, shift), *fields)
                inputs[place] = self._contents.setdefault((names[at], *fields), new)
        return inputs

    def _named(self, shift: int) -> list[int | None]:
        """For each formula a number, which is the same wherever the weights are."""
        names, digests = self._names[shift], self._digests[shift]
        for node in self._formulas[len(names) :]:
            own = digests.get(node.op.digest) if isinstance(node.op, core.Constant) else node.op
            key = own, *(names[x] for x in node.inputs)
            names.append(None if None in key else self._numbers.setdefault(key, len(self._numbers)))
        return names

    def _value(self, at: int, shift: int) -> Array:
        constants, nodes = self._short.whole.constants, tuple(self._formulas[: at + 1])
        store = {name: constants[digest] for name, digest in self._digests[shift].items()}
        return interpret(Graph(nodes, (), (), (), store, ((),) * len(nodes)), [at])[0]

    def _note_odd(self, question: Question, plain: Sequence[Any], shifts: Sequence[int]) -> None:
        roots = (
            x[0] for v, x in zip(question.inputs, plain, strict=True) if v.sort is Sort.Contents
        )
        for at in reachable(roots, lambda x: self._formulas[x].inputs):
            if isinstance(op := self._formulas[at].op, core.Constant):
                self.odd.update(self._digests[shift][op.digest] for shift in shifts)


def _outcome(question: Question, outputs: Sequence[Any] | None) -> Outcome:
    return None if outputs is None else tuple(outputs[at] for at in _lasting(question))


@cache
def _lasting(question: Question) -> list[int]:
    """The outputs that are needed outside a question. A magnitude is mostly just compared."""
    own = {id(x) for x in question.guards + question.actions if x.symbol.kind is Kind.HELPER}
    atoms = question.rule.query + question.rule.actions
    used = {variable for atom in atoms if id(atom) not in own for variable in atom.variables()}
    outputs = enumerate(question.outputs)
    return [at for at, x in outputs if x in used and x.sort not in (Sort.Contents, Sort.Tensor)]
