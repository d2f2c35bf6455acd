"""What a saturated e-graph has made of a program's sensitive tensors.

No inexact rule fires on a sensitive tensor. But it may fire on another, which an exact rule later
finds equal to a sensitive one: `x / 3` beside `floor(x.T / 3)`. Or its operands may turn out to be
numbers, and it has then united two results, from which exact rules can prove any others equal.
A union cannot be undone, so the search has to start again without that rule.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from saturant.engine.egraph.egraph import Snapshot
from saturant.engine.language.helpers.tensors import is_empty, number
from saturant.engine.language.model import Rule
from saturant.engine.language.stages import guarded_terms, replaced_terms
from saturant.engine.logical.space import ENode, tensor_nodes
from saturant.graph.graph import Graph
from saturant.graph.ops import core
from saturant.graph.reachability import reachable
from saturant.graph.sensitivity import has_floats

_MOVES = (core.View, core.SetEncoding, core.UnsetEncoding, core.Gather)


def sensitive_classes(graph: Graph, snapshot: Snapshot) -> set[int]:
    """Each class that some form of a sensitive tensor is computed from, or that of two numbers."""
    forms: dict[int, list[ENode]] = defaultdict(list)
    for eclass, node in tensor_nodes(snapshot):
        forms[eclass].append(node)
    types = {row.args[0]: row.result for row in snapshot.rows("type")}
    marked = [at for at, node in enumerate(graph.nodes) if node.is_sensitive]
    waiting = [snapshot.classes[at] for at in marked]
    waiting += (eclass for eclass, nodes in forms.items() if len(_leaves(nodes)) > 1)
    operands = {snapshot.classes[x] for at in marked for x in graph.nodes[at].inputs}
    free = _rearrangements(operands.difference(waiting), forms).difference(waiting)

    def is_open(eclass: int) -> bool:
        is_settled = eclass in free or len(_leaves(forms[eclass])) == 1
        return not is_settled and has_floats(types[eclass]) and not is_empty(types[eclass])

    def beneath(eclass: int) -> Iterable[int]:
        return filter(is_open, {child for node in forms[eclass] for child in node.children})

    return set(reachable(filter(is_open, waiting), beneath))


def inexact_on(
    classes: set[int], graph: Graph, snapshot: Snapshot, rules: Sequence[Rule]
) -> set[Rule]:
    """The inexact rules that fired on any of the classes. They must have been traced."""
    marked = {snapshot.classes[at] for at, node in enumerate(graph.nodes) if node.is_sensitive}
    found = set()
    for rule in (rule for rule in rules if rule.name in snapshot.firings):
        guarded = guarded_terms(rule)
        # To replace a user of a sensitive tensor by that tensor leaves it as it was.
        spoilt = classes - marked if guarded and guarded != replaced_terms(rule) else classes
        for column in map(rule.variables.index, guarded):
            if any(firing[column] in spoilt for firing in snapshot.firings[rule.name]):
                found.add(rule)
    return found


def _leaves(forms: Iterable[ENode]) -> set[object]:
    """The inputs, constants and numbers in a class. Both zeros count as one, and so do all NaNs."""
    found = (x.op for x in forms if isinstance(x.op, core.Input | core.Constant | core.Splat))
    return {number(op.value) if isinstance(op, core.Splat) else op for op in found}


def _rearrangements(classes: Iterable[int], forms: dict[int, list[ENode]]) -> set[int]:
    """The classes, and those that only show their elements in other places."""
    users: dict[int, list[int]] = defaultdict(list)
    for eclass, nodes in forms.items():
        for node in nodes:
            if isinstance(node.op, _MOVES):
                users[node.children[0]].append(eclass)
    return set(reachable(classes, users.__getitem__))
