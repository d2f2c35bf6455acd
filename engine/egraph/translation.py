"""Rules as egglog commands. Names are made up here, so no text of a user's reaches egglog."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from saturant.engine.egraph.workspace import VALUE, Part, Workspace, call, sort_name
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import (
    ConstantTerm,
    Kind,
    Rule,
    RuleAtom,
    Sort,
    Term,
    Variable,
)
from saturant.engine.language.stages import (
    Absences,
    Question,
    Stage,
    guarded_terms,
    replaced_terms,
    stages_of,
)
from saturant.graph.records import dataclass

_LONG_PATTERN = 3


def _add(row: str) -> str:
    return f"(set {row} 1)"


def _rule(name: str, facts: list[str], actions: Iterable[str], ruleset: str) -> str:
    body = call(*dict.fromkeys(facts))
    return f'(rule {body} {call(*actions)} :name "{name}" :ruleset {ruleset})'


def marks_absences(rule: Rule) -> bool:
    return any(isinstance(stage, Absences) for stage in stages_of(rule))


def heeds_sensitivity(rule: Rule) -> bool:
    """Whether its commands differ where some tensor is sensitive."""
    builds = any(atom.symbol.name in vocab.TENSOR_CONSTRUCTORS for atom in rule.actions)
    return builds or bool(guarded_terms(rule))


def _facts_of_values(stages: Sequence[Stage]) -> dict[RuleAtom, RuleAtom]:
    """For each `Value` that the rule starts from, a relation that it asks of that value alone.

    The two are read from one table, which all rules share. Otherwise egglog may go through every
    value in each iteration, to find the few for which the fact is new.
    """
    atoms = [
        x for x in takewhile(lambda x: isinstance(x, RuleAtom), stages) if isinstance(x, RuleAtom)
    ]
    facts = {x.args: x for x in reversed(atoms) if x.symbol.kind is Kind.RELATION}
    return {
        x: facts[(x.result,)]
        for x in atoms
        if x.symbol is VALUE and x.result and (x.result,) in facts
    }


def _compared_later(question: Question) -> list[Variable]:
    """The tensors whose types are not to join a match with its answer, but to be compared then.

    Operands of an elementwise function have about the type of its result, so they narrow nothing.
    But egglog may start from an answer, and pair each tensor of that type with each other one.
    """
    query = question.rule.query
    if _long_pattern(stages_of(question.rule)) or sum(atom.is_constructor for atom in query) < 2:
        return []
    binary = (x for x in query if x.symbol.name in vocab.GENERIC.values() and x.operands[1:])
    operands = {term for atom in binary for term in atom.operands}
    tensors = [variable for variable in question.inputs if variable.sort is Sort.Tensor]
    later = [variable for variable in tensors if variable in operands]
    return later[len(later) == len(tensors) :]


def _long_pattern(stages: Sequence[Stage]) -> list[RuleAtom]:
    """The rule's first tree of tensor constructors, if it is worth matching apart.

    Given a whole rule, egglog may start from a type or a count that half of the program shares.
    Matching the tree first halves the time of an iteration.
    """
    pattern: list[RuleAtom] = []
    reached: set[Term | None] = set()
    for stage in stages:
        if not isinstance(stage, RuleAtom):
            break
        is_joined = not pattern or stage.result in reached
        if stage.symbol.name in vocab.TENSOR_CONSTRUCTORS and is_joined:
            pattern.append(stage)
            reached.update(stage.terms)
    return pattern if _LONG_PATTERN <= len(pattern) < len(stages) else []


@dataclass
class EgglogRules:
    """One rule as egglog rules in the rulesets `name` and, if it negates, `name-absences`.

    The egglog rule called `name` does the actions. Each other one asks for what a stage needs.
    The actions of a rule that is not built in have a ruleset of their own, `name-actions`.
    """

    name: str
    workspace: Workspace
    has_sensitive: bool
    """Whether any tensor is sensitive. That table then has a 0 or a 1 for every tensor."""
    has_cycles: bool
    """Whether a tensor may be its own operand. In the kernel e-graph none is."""

    def parts(self, rule: Rule, traced: bool) -> Iterator[Part]:
        """egglog is slow to take a rule, and most get no further than their first part.

        A traced rule also records its variables in the table `name-fired`.
        """
        stages, acting = stages_of(rule), self.name + "-actions" * (not rule.builtin)
        negating = [f"{self.name}-absences"] * marks_absences(rule)
        rulesets = dict.fromkeys([self.name, acting, *negating])
        self.workspace.session.execute([call("ruleset", x) for x in rulesets])
        facts, pattern = [], _long_pattern(stages)
        if pattern:
            facts.append(self._save(pattern))
            yield Part(f"{self.name}-pattern")
        bound = dict.fromkeys(variable for atom in pattern for variable in atom.variables())
        waits = any(variable.sort.is_of_kernels for variable in rule.variables)
        joins = _facts_of_values(stages)
        done = {id(atom) for atom in (*pattern, *joins.values())}
        for number, stage in enumerate(s for s in stages if id(s) not in done):
            label = f"{self.name}-{number}"
            if isinstance(stage, Question):
                yield from self._question(stage, label, facts, list(bound) if waits else None)
                bound |= dict.fromkeys(stage.outputs)
            elif isinstance(stage, Absences):
                marks = [call("set", self._row(atom), 0) for atom in stage.atoms]
                self._rule(label, facts, marks, f"{self.name}-absences")
                facts += [call("=", 0, self._row(atom)) for atom in stage.atoms]
            elif stage.symbol is vocab.DISTINCT:
                facts.append(call("!=", *map(self._term, stage.args)))
            else:
                is_joined = joins and stage in joins
                table = self.workspace.joined(joins[stage].symbol) if is_joined else ""
                facts.append(
                    call(table, *map(self._term, stage.terms)) if table else self._fact(stage)
                )
                bound |= dict.fromkeys(stage.variables())
        actions = list(self._actions(rule))
        if self.has_sensitive:
            self._respect_sensitivity(rule, facts, actions)
        if traced:
            sorts = (sort_name(variable.sort) for variable in rule.variables)
            self.workspace.declare_set(f"{self.name}-fired", sorts)
            actions.append(_add(call(f"{self.name}-fired", *map(self._term, rule.variables))))
        self._rule(self.name, facts, actions, acting)
        counter = f"{self.name}-count"
        yield Part(counter=[call("ruleset", counter), _rule(counter, facts, (), counter)])

    def _respect_sensitivity(self, rule: Rule, facts: list[str], actions: list[str]) -> None:
        """An inexact rule leaves a sensitive tensor alone. What others build for one is so too."""
        table, guarded = self.workspace.table(vocab.SENSITIVE), guarded_terms(rule)
        built = [x.result for x in rule.actions if x.symbol.name in vocab.TENSOR_CONSTRUCTORS]
        # Layouts come last, so nothing asks of what they build. The join would triple their time.
        passes_on, level = built and rule.family != "encoding", "0"
        facts += (call("=", "0", call(table, self._term(x))) for x in guarded)
        for term in map(self._term, replaced_terms(rule) if passes_on and not guarded else ()):
            facts.append(call("=", f"{term}level", call(table, term)))
            level = call("max", level, f"{term}level")
        actions += (call("set", call(table, self._term(x)), level) for x in built if x)

    def _save(self, pattern: list[RuleAtom]) -> str:
        """Match a pattern into a table of its own, and return the fact that reads it back."""
        table = f"{self.name}-pattern"
        variables = dict.fromkeys(variable for atom in pattern for variable in atom.variables())
        self.workspace.declare_set(table, (sort_name(v.sort) for v in variables))
        self.workspace.fills[f"{table}-rule"] = table
        found = call(table, *map(self._term, variables))
        self._rule(f"{table}-rule", list(map(self._fact, pattern)), [_add(found)], self.name)
        return found

    def _fact(self, atom: RuleAtom) -> str:
        """An atom's row. A node that is its own operand, as in x = x * 1, matches nothing.

        Such a node says nothing new, and a rule that went round it would feed on its own results.
        """
        result = "1" if atom.result is None else self._term(atom.result)
        is_node = self.has_cycles and atom.symbol.name in vocab.TENSOR_CONSTRUCTORS
        operands = [term for term in atom.args if is_node and term.sort is Sort.Tensor]
        distinct = (call("!=", result, self._term(operand)) for operand in operands)
        return " ".join([call("=", result, self._row(atom)), *distinct])

    def _rule(self, name: str, facts: list[str], actions: Iterable[str], ruleset: str) -> None:
        self.workspace.session.execute([_rule(name, facts, actions, ruleset)])

    def _term(self, term: Term) -> str:
        if isinstance(term, ConstantTerm):
            return str(self.workspace.constant(term.value))
        return f"v{term.number}"

    def _plain(self, term: Term) -> str:
        """What the engine sees of a term: of a tensor, its type."""
        return self._term(term) + ("type" if term.sort is Sort.Tensor else "")

    def _row(self, atom: RuleAtom) -> str:
        return call(self.workspace.table(atom.symbol), *map(self._term, atom.args))

    def _type(self, term: Term) -> str:
        return call(self.workspace.table(vocab.TYPE), self._term(term))

    def _question(
        self, question: Question, label: str, facts: list[str], bound: list[Variable] | None
    ) -> Iterator[Part]:
        """Matches of the `bound` variables wait for their answers in a table of their own.

        Without that egglog matches again, and may start from an answer that thousands share. It
        suits rules over kernels, as no union can outdate one of their matches.
        """
        table = f"ask-{label}"
        asked = [*map(self._plain, question.inputs)]
        answered = [*asked, *map(self._plain, question.outputs)]
        self.workspace.declare_set(table, ["i64"] * len(asked))
        self.workspace.fills[label] = table
        tensors = [variable for variable in question.inputs if variable.sort is Sort.Tensor]
        facts += [call("=", self._plain(tensor), self._type(tensor)) for tensor in tensors]
        rows = [call(table, *asked)]
        if bound is not None:
            sorts = [*(sort_name(variable.sort) for variable in bound), *["i64"] * len(tensors)]
            self.workspace.declare_set(f"{table}-waiting", sorts)
            columns = (*map(self._term, bound), *map(self._plain, tensors))
            rows.append(call(f"{table}-waiting", *columns))
        self._rule(label, facts, map(_add, rows), self.name)
        yield Part(table, question)
        self.workspace.declare_set(f"{table}-answers", ["i64"] * len(answered))
        facts[:] = rows[1:] or facts
        for tensor in _compared_later(question) if bound is None else ():
            own = self._plain(tensor)
            answered[answered.index(own)] = other = f"{own}-in-{label}"
            facts.append(call("=", 0, call("^", own, other)))
        facts.append(call(f"{table}-answers", *answered))

    def _subsuming(self, rule: Rule, node: RuleAtom, number: int) -> str:
        """A node that the rule itself may add is subsumed by a second rule, an iteration later.

        At a row that it does not have yet, egglog would drop the rest of the actions in silence.
        """
        subsume = call("subsume", self._row(node))
        matched = (self._row(atom) for atom in rule.query if atom.is_constructor)
        if rule.builtin or self._row(node) in matched:  # The built-in rules subsume no new node.
            return subsume
        label = f"{self.name}-hides{number}x"
        variables = dict.fromkeys(node.variables())
        self.workspace.declare_set(label, (sort_name(x.sort) for x in variables))
        row = call(label, *map(self._term, variables))
        self._rule(label, [row], [subsume], self.name)
        return _add(row)

    def _actions(self, rule: Rule) -> Iterator[str]:
        ways = {atom.result: atom for atom in rule.actions if atom.symbol in self.workspace.ways}
        for number, atom in enumerate(rule.actions):
            if atom.symbol in self.workspace.ways:
                continue
            if atom.symbol is vocab.UNION and atom.args[1] in ways:
                eclass, way = map(self._term, atom.args)
                yield call("set", self._row(ways[atom.args[1]]), eclass)
                yield call("let", way, eclass)
            elif atom.symbol is vocab.UNION:
                yield call("union", *map(self._term, atom.args))
            elif atom.symbol is vocab.SUBSUME:
                nodes = (a for a in rule.query + rule.actions if a.symbol.kind is Kind.CONSTRUCTOR)
                node = next(a for a in nodes if a.result == atom.args[0])
                yield self._subsuming(rule, node, number)
            elif atom.result is None:
                yield _add(self._row(atom))
            elif atom.symbol.kind is Kind.FUNCTION:
                yield call("set", self._row(atom), self._term(atom.result))
            elif atom.symbol.kind is Kind.CONSTRUCTOR:
                yield call("let", self._term(atom.result), self._row(atom))
                if atom.result.sort is Sort.Tensor:
                    yield call("set", self._type(atom.result), self._plain(atom.result))
