"""A user's rule matches onnxruntime's operators by name."""

from saturant.engine import search
from saturant.engine.language.rulebook import builtin_rules
from saturant.frontends.onnx import load
from saturant.graph.budget import Budget
from tests.frontends.onnx.contrib.nodes import graph, node, normal
from tests.frontends.onnx.contrib.test_cached_attention import attention, decoder


def unmatched(model, *patterns):
    rules = "(relation seen (Tensor))" + "".join(
        f'(rule ((= t {pattern})) ((seen t)) :name "r{at}" :ruleset exact)'
        for at, pattern in enumerate(patterns)
    )
    book = builtin_rules().extended({"names.egg": rules}).select(["encoding", "masks", "precision"])
    firings = search.saturate(load(model), book, Budget(seconds=600)).run.snapshot.firings
    return [pattern for at, pattern in enumerate(patterns) if not firings.get(f"r{at}")]


def test_those_of_a_language_model():
    absent = ["(MatMulNBits 8 32 _ _ _ _)", '(RotaryEmbedding "adjacent" _ _ _)']
    present = [
        "(MatMulNBits 4 32 (SimplifiedLayerNormalization (axes 2) _ _ _) _ _ _)",
        "(GatherBlockQuantized 4 32 64 _ _ _ _)",
        '(GroupQueryAttention _ _ (RotaryEmbedding "halves" _ _ _) (Concat 2 _ _) _ _)',
        "(SkipSimplifiedLayerNormalization (axes 2) _ _ _ _)",
    ]
    assert unmatched(decoder(), *present, *absent) == absent


def test_the_others():
    assert not unmatched(attention("token", "sinks")[0], "(SinkAttention _ _ _ _ _ _ _)")
    feeds = {"x": normal(2, 3, 8), "skip": normal(2, 3, 8)}
    model = graph([node("SkipLayerNormalization", "x skip g g")], feeds, {"g": normal(8)})
    assert not unmatched(model, "(Add (SkipLayerNormalization (axes 2) _ _ _ _) _)")
