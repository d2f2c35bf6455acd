"""Checks the rules that decode weights in a product, and that multiply them by blocks.

Each matches only what the others have built, and they look at the elements of constants. So whole
programs are drawn and saturated as in a compile, and each firing is then judged alone.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from saturant.engine.egraph import saturation
from saturant.engine.egraph.egraph import Snapshot
from saturant.engine.judging import coarse
from saturant.engine.judging.conclusions import Examiner, conclusions
from saturant.engine.judging.counterexample import describe
from saturant.engine.judging.filling import filled
from saturant.engine.judging.sides import Sides, Violation
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Rule, RuleAtom, Sort, Term
from saturant.engine.language.rulebook import LOGICAL, RuleBook, builtin_rules, is_required
from saturant.engine.logical.space import ENode
from saturant.engine.tolerance.definitions import operation, value_of
from saturant.engine.tolerance.estimates import Estimator, Undefined, identical, needed
from saturant.engine.tolerance.promises import Agreement, Assignment
from saturant.graph.budget import Budget
from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array, DType
from saturant.graph.errors import Error, RuleError
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops import core
from saturant.graph.ops.blocks import FromPanels
from saturant.graph.sizes.expr import Shape, symbol
from saturant.graph.types import TensorType
from saturant.tools.check.instances import samples
from saturant.tools.check.instances.goals import is_fact, logical_rules
from saturant.tools.check.logical import native
from saturant.tools.check.opt_in import is_on_request
from saturant.tools.check.verdict import Coverage, Verdict
from saturant.tools.generate.quantised import QuantisedDraft, product, transposed

#: The operations, helpers and facts that only such programs provide for.
_WORDS = {
    *("FromPanels", "BlockReduce", "is-decoded", "is-in-panels"),
    *("sums-blocks", "steady-rows", "block-rows"),
}
_ROWS: tuple[Shape, ...] = ((1,), (3,), (symbol("n"),), (2, symbol("n")), (2, 1, 2), ())
_SIZES = {"n": 3}, {"n": 1}, {"n": 0}, {"n": 7}
#: Programs are saturated so many at a time, and one in so many has more columns than a panel.
_BATCH, _WIDE = 16, 8
#: A rule gets a program for every so many examples, and more until it has fired so often.
_EXAMPLES_PER_PROGRAM, _FEWEST_FIRINGS, _SPARE_BATCHES = 2, 3, 8
#: How many of a hundred firings also run as native code, where the rule calls for it.
_NATIVE = 4
_BUDGET = Budget(nodes=50_000, seconds=86_400.0, matches=50_000)


def decodes_weights(rule: Rule) -> bool:
    """Whether a rule needs weights that are decoded from panels, or marks such weights."""
    names = {atom.symbol.name for atom in (*rule.query, *rule.actions) if not atom.negated}
    is_marking = "is-coarse" in names and not conclusions(rule)
    is_viewed = any(atom.symbol.name == "DecodedView" for atom in rule.query)
    reads_panels = is_viewed and rule.family == "precision"
    return LOGICAL.holds(rule) and (is_marking or reads_panels or not _WORDS.isdisjoint(names))


def add_program(builder: Builder, seed: str, columns: int) -> int:
    """A product with decoded weights, or a lookup in them."""
    rng = random.Random(seed)
    w = QuantisedDraft(builder, rng, columns).weights()

    def given(dtype: DType, shape: Shape) -> Tensor:
        return Tensor(builder, builder.input(f"x{len(builder.nodes)}", TensorType(dtype, shape)))

    if rng.random() < 0.12:
        return transposed(w).then(core.Gather(0), given(DType.i64, rng.choice(_ROWS))).node
    x = given(DType.f32, (*rng.choice(_ROWS), w.shape[0]))
    return product(rng, x, w, is_coarse=rng.random() < 0.85).node


class _Batch:
    """Some programs, and every firing of some rules on them."""

    def __init__(self, rules: tuple[Rule, ...], seed: str) -> None:
        builder = Builder()
        roots = [
            add_program(builder, f"{seed} {at}", 2 + at % 3 if at % _WIDE else 70)
            for at in range(_BATCH)
        ]
        traced = [rule for rule in rules if not is_required(rule)]
        budget = _BUDGET if all(x.builtin for x in rules) else replace(_BUDGET, seconds=120.0)
        book, self._constants = replace(builtin_rules(), rules=rules), builder.constants
        self._snapshot: Snapshot = saturation.saturate(
            builder.nodes, roots, book, LOGICAL, budget, ["type"], traced, self._constants
        ).snapshot
        self._types = {row.args[0]: row.result for row in self._snapshot.rows("type")}
        self._forms: dict[int, ENode] = {}
        """For each e-class the node with which it came about, whatever was united with it since."""
        self._varying: set[int] = set()
        classes = self._snapshot.classes
        for eclass, node in zip(classes, builder.nodes, strict=True):
            self._note(eclass, ENode(node.op, tuple(classes[x] for x in node.inputs)))
        built = [x for rule in traced for x in self._built(rule)]
        while built := [(c, node) for c, node in built if c not in self._forms]:
            ready = [x for x in built if self._forms.keys() >= {*x[1].children}]
            for eclass, form in sorted(ready, key=lambda x: repr(x[1].op)):
                self._note(eclass, form)
            built = built if ready else []
        self._value = cache(self._evaluated)

    def _note(self, eclass: int, node: ENode) -> None:
        if self._forms.setdefault(eclass, node) is node and (
            isinstance(node.op, core.Input) or not self._varying.isdisjoint(node.children)
        ):
            self._varying.add(eclass)

    def _built(self, rule: Rule) -> Iterator[tuple[int, ENode]]:
        """The nodes that a rule made, but for the right sides of its unions."""
        united = {atom.args[1] for atom in rule.actions if atom.symbol is vocab.UNION}
        atoms = [x for x in rule.actions if x.is_constructor and x.result not in united]
        for values, atom in itertools.product(self.firings(rule), atoms):
            operands = tuple(values[term] for term in atom.operands)
            yield values[atom.terms[-1]], ENode(operation(atom, values), operands)

    def _evaluated(self, eclass: int) -> Array:
        op, children, _ = self._forms[eclass]
        if isinstance(op, core.Constant):
            return self._constants[op.digest]
        with np.errstate(all="ignore"):
            value = op.evaluate({}, *map(self._value, children))
        return np.asarray(value, self._types[eclass].dtype.numpy)

    def firings(self, rule: Rule) -> list[dict[Term, Any]]:
        rows = self._snapshot.firings.get(rule.name, ())
        return [dict(zip(rule.variables, row, strict=True)) for row in rows]

    def order(self, firing: dict[Term, Any]) -> str:
        """What sorts firings in a way that does not depend on egglog's numbers."""
        return str([self._types[x] if t.sort is Sort.Tensor else x for t, x in firing.items()])

    def sides(self, rule: Rule, firing: dict[Term, Any]) -> Sides:
        """The rule's own patterns, on the values of constants and on free inputs and steps."""
        builder, elements = Builder(), dict[int, Array]()
        atoms: dict[Term, RuleAtom] = {}
        for atom in rule.query + rule.actions:
            if atom.is_constructor and atom.symbol.name not in ("Input", "Constant"):
                atoms.setdefault(atom.terms[-1], atom)

        @cache
        def tensor(eclass: int) -> int:
            (op, children, _), type = self._forms[eclass], self._types[eclass]
            if type.encoding is None and eclass not in self._varying and type.is_static:
                at = builder.add(core.Constant(str(len(builder.nodes)), type))
                elements[at] = self._value(eclass)
                return at
            if isinstance(op, core.Input) or (eclass in self._varying and type.dtype is DType.i8):
                return builder.add(core.Input(len(builder.nodes), type))
            return builder.add(op, *map(tensor, children))

        @cache
        def build(term: Term) -> int:
            if (atom := atoms.pop(term, None)) is None:
                return tensor(firing[term])
            return builder.add(operation(atom, firing), *map(build, atom.operands))

        values = firing | {term: build(term) for term in firing if term.sort is Sort.Tensor}
        matched = {values[t] for atom in rule.query for t in atom.terms if t.sort is Sort.Tensor}
        return Sides(tuple(builder.nodes), values, tuple(sorted(matched)), elements)


_batch = lru_cache(64)(_Batch)


class _Judge(Examiner):
    """Each firing meets one kind of values. The facts about a tensor's rows are tested too."""

    def __init__(self, rule: Rule, seed: int) -> None:
        super().__init__(rule, rule.promise)
        self.is_decided = False
        self.rng, self._rule = np.random.default_rng(seed), rule
        fillers = [*samples.MODERATE, samples.ADDING_UP[0]]
        fillers += samples.EXTREME[:2] if rule.promise != "fast" else ()
        self._turns = zip(itertools.cycle(fillers), itertools.cycle([*_SIZES, _SIZES[0]]))

    def judge(self, sides: Sides) -> Violation | None:
        self.is_decided = not self._conclusions
        try:
            return self.violation(sides) or next(self._false_facts(sides), None)
        except (Undefined, Error, IndexError) as error:
            return Violation(sides, f"what it builds has no value: {error}")

    def _trials(self, match: Sides, *roots: int) -> Iterator[Assignment]:
        fill, sizes = next(self._turns)
        with suppress(Undefined):
            yield filled(match, fill, sizes, self.rng)

    def _variations(self, match: Sides) -> Iterator[list[Assignment]]:
        yield [filled(match, samples.MODERATE[1], sizes, self.rng) for sizes in _SIZES[:2]]

    def _constant(self, match: Sides, tensor: int) -> Violation | None:
        ops = (match.nodes[at].op for at in needed(match.nodes, tensor))
        varies = any(isinstance(op, core.Input) or op.symbols() for op in ops)
        return super()._constant(match, tensor) if varies else None

    def _note(self, trial: Assignment | None, decided: Array) -> None:
        self.is_decided |= trial is not None and bool(decided.any())

    def _compare(self, match: Sides, left: int, right: int, trial: Assignment) -> Agreement:
        """Rounding by blocks moves each element of the left operand by half a step at most."""
        node = match.nodes[left]
        if not (self._is_coarse and isinstance(node.op, core.Contract)):
            return super()._compare(match, left, right, trial)
        expected, actual, x, w = (
            coarse.value(match.nodes, at, trial) for at in (left, right, *node.inputs)
        )
        summed = tuple(map(node.op.contraction.lhs.index, node.op.contraction.k))
        half_steps = np.broadcast_to(np.abs(x).max(summed, keepdims=True) / 250, x.shape)
        room = node.op.evaluate({}, half_steps, np.abs(w))
        return Agreement(expected, actual, ~(np.abs(actual - expected) <= room), room > 0)

    def _false_facts(self, sides: Sides) -> Iterator[Violation]:
        def value(at: int) -> Array:
            trial = filled(sides, samples.MODERATE[1], _SIZES[0], self.rng)
            return np.asarray(
                Estimator(sides.nodes, trial.symbols, True).values(at, trial.leaves)[at]
            )

        for at, node in enumerate(sides.nodes):
            own = node.type.encoding
            if own and own.has_codes and (greatest := int(value(at).max())) >> own.bits:
                yield Violation(sides, f"the code {greatest} has more than {own.bits} bits")
        for atom in (x for x in self._rule.actions if x.symbol.name == "steady-rows"):
            places, tensor, rows = (value_of(term, sides.values) for term in atom.terms)
            row, column = (x.ravel() for x in places.positions(_SIZES[0]))
            groups = (row // rows if rows else 0) * (column.max() + 1) + column
            some = np.empty(groups.max() + 1, (elements := value(tensor).ravel()).dtype)
            some[groups] = elements
            if not identical(some[groups], elements).all():
                yield Violation(sides, f"the tensor changes within {rows or 'all'} rows")


def _run_natively(firings: Sequence[Sides], rule: Rule, rng: np.random.Generator) -> str:
    """How their right sides, as one lowered program, differ from the reference."""
    from saturant.tools.check.lowered.running import run_lowered

    builder, inputs, roots, wanted = Builder(), list[Array](), [], []
    unions = [atom for atom in rule.actions if atom.symbol is vocab.UNION]
    for sides, atom in itertools.product(firings, unions):
        right, at = sides.values[atom.args[1]], dict[int, int]()
        trial = filled(sides, samples.MODERATE[0], _SIZES[-1], rng)
        estimator = Estimator(sides.nodes, trial.symbols, exact=False, native=True)
        wanted.append(estimator.run(right, trial.leaves))
        for x in needed(sides.nodes, right):
            op, operands = sides.nodes[x].op, [at[y] for y in sides.nodes[x].inputs]
            if isinstance(op, core.Input):
                at[x] = builder.input(f"x{len(inputs)}", sides.nodes[x].type)
                inputs.append(trial.leaves[x])
            elif isinstance(op, core.Constant):
                at[x] = builder.constant(trial.leaves[x])
            elif isinstance(op, FromPanels):
                at[x] = builder.add(core.View(op.at), builder.add(core.View(op.matrix), *operands))
            else:
                at[x] = builder.add(op, *operands)
        roots.append(at[right])
    graph = builder.finish((f"y{number}", root) for number, root in enumerate(roots))
    packed = {at for at, node in enumerate(graph.nodes) if isinstance(node.op, core.SetEncoding)}
    try:
        results = run_lowered(graph, inputs, packed)
    except Exception as error:  # A compile would meet it too, once it chose the rule's result.
        return f"lowering the right side raised {error!r}"
    for result, estimate in zip(results, wanted, strict=True):
        for place in np.argwhere(~estimate.admits(result))[:1]:
            actual, expected = result[tuple(place)], estimate.value[tuple(place)]
            return f"as native code, the right side is {actual} at {place}, and not {expected}"
    return ""


def _is_lowered(rule: Rule) -> bool:
    """Whether lowering has ways of its own for what it builds."""
    made = {atom.symbol.name for atom in rule.actions}
    takes_bytes = any(getattr(t, "value", None) is DType.u8 for x in rule.query for t in x.terms)
    return native.needs_lowering(rule) or "BlockReduce" in made or takes_bytes


def _rules_for(rule: Rule, book: RuleBook) -> tuple[Rule, ...]:
    """Those that run beside a rule. One on request would make all weights coarse."""
    return tuple(
        other
        for other in logical_rules(book)
        if is_required(other)
        or other is rule
        or (decodes_weights(other) and other.builtin and not is_on_request(other))
    )


def _firings(rule: Rule, rules: tuple[Rule, ...], examples: int, seed: int) -> Iterator[Sides]:
    """A few from each batch of programs. Those that have inputs then come round again."""
    rng, found = random.Random(seed), list[Sides]()
    planned = math.ceil(examples / _EXAMPLES_PER_PROGRAM / _BATCH)
    for number in range(planned + _SPARE_BATCHES):
        if number >= planned and len(found) >= min(_FEWEST_FIRINGS, math.ceil(examples / _BATCH)):
            break
        batch = _batch(rules, f"{seed} {number}")
        firings = sorted(batch.firings(rule), key=batch.order)
        for firing in rng.sample(firings, min(len(firings), math.ceil(examples / planned))):
            found.append(batch.sides(rule, firing))
            yield found[-1]
    free = [x for x in found if conclusions(rule) and len(x.leaves) > len(x.elements)]
    yield from itertools.islice(itertools.cycle(free), 2 * examples)


@lru_cache(64)
def _verdict(rule: Rule, rules: tuple[Rule, ...], examples: int, seed: int) -> Verdict:
    """From the rule's own firings."""
    judge, judged, reason = _Judge(rule, seed), list[Sides](), "did not fire"
    for sides in _firings(rule, rules, examples, seed):
        if violation := judge.judge(sides):
            return Verdict(rule, "failed", len(judged) + 1, describe(rule, violation))
        judged += [sides] * judge.is_decided
        reason = "was beyond its promise wherever it fired"
        if len(judged) >= examples:
            break
    if not judged:
        return Verdict(rule, "untested", 0, f"on programs with decoded weights, the rule {reason}")
    if _is_lowered(rule):
        widest = max(judged, key=lambda x: sum(y.size for y in x.elements.values()))
        chosen = list(dict.fromkeys([widest, *judged]))[: math.ceil(_NATIVE * examples / 100)]
        if problem := _run_natively(chosen, rule, judge.rng):
            return Verdict(rule, "failed", len(judged), problem)
    types = {sides.nodes[at].type for sides in judged for at in sides.matched}
    return Verdict(rule, "passed", len(judged), "", None, len({*judged}), Coverage.of(types))


def check_decoding_rule(rule: Rule, book: RuleBook, examples: int, seed: int) -> Verdict:
    """A rule that only asserts facts must fire, and the rules that read those must pass."""
    rules = _rules_for(rule, book)
    facts = {atom.symbol for atom in rule.actions if is_fact(atom) and not conclusions(rule)}
    readers = [x for x in rules if conclusions(x) and facts & {y.symbol for y in x.query}]
    # Alone in its own programs, a rule on request needs only a glance at its readers.
    effort = min(examples, _BATCH) if is_on_request(rule) else examples
    try:
        own = _verdict(rule, rules, effort, seed)
        for reader in readers if own.status == "passed" else ():
            if (read := _verdict(reader, rules, effort, seed)).status == "failed":
                detail = f"with the fact that it asserts, rule {reader.name!r} fails: {read.detail}"
                return replace(read, rule=rule, detail=detail)
    except RuleError as error:
        return Verdict(rule, "failed", 1, str(error))
    return own
