"""`GroupQueryAttention`, by itself and in a model as onnxruntime's builder writes it."""

from functools import cache

import numpy as np
import onnx
import pytest

import saturant as st
from saturant.frontends.onnx import load
from tests.frontends.onnx.contrib.nodes import (
    TARGETS,
    assert_agrees,
    check,
    graph,
    node,
    normal,
    octets,
    oracle,
)
from tests.frontends.running import assert_same

HEADS, GROUPS, SIZE = 4, 2, 32
#: By name: the past's length, the new tokens, and each row's length with those.
CALLS = {
    "prompt": (0, 5, [5, 5]),
    "padded prompt": (0, 5, [2, 5]),
    "token": (6, 1, [7, 7]),
    "padded token": (6, 1, [7, 3]),
    "second prompt": (4, 3, [7]),
    "prompt in a buffer": (9, 3, [3, 2]),
    "token in a buffer": (9, 1, [4, 6]),
}
OPTIONAL = ("cos", "sin", "at", "bias", "sinks")
#: The optional inputs and the attributes.
FEATURES = {
    "plain": ("", {}),
    "packed": ("packed cos sin", {"do_rotary": 1, "scale": 0.3}),
    "interleaved": ("cos sin half", {"do_rotary": 1, "rotary_interleaved": 1}),
    "positions": ("cos sin at", {"do_rotary": 1}),
    "capped": ("bias", {"softcap": 1.5}),
    "window": ("bias", {"local_window_size": 2}),
    "sinks": ("sinks", {"local_window_size": 3}),
    "smooth": ("", {"smooth_softmax": 1}),
    "both ways": ("", {"causal": 0}),
}


def lengths():
    """The nodes by which the builder finds the lengths from a mask."""
    return [
        node("Constant", "", "one", value_ints=[1]),
        node("ReduceSum", "attention_mask one", "count", keepdims=0),
        node("Sub", "count one", "less"),
        node("Cast", "less", "last", to=6),
        node("Shape", "attention_mask", "width", start=1),
        node("Cast", "width", "total", to=6),
    ]


def mask_of(totals):
    return (np.arange(max(totals)) < np.array(totals)[:, None]).astype("i8")


def attention(call, words="", attributes=(), by_mask=True, dtype="f", more=""):
    """With a mask, the sizes are symbolic. Otherwise they are fixed, and the lengths are inputs."""
    (before, tokens, totals), words = CALLS[call], words.split()
    batch, heads = len(totals), {"q": HEADS, "k": GROUPS, "v": GROUPS}
    heads = {"q": sum(heads.values())} if "packed" in words else heads
    feeds = {x: normal(batch, tokens, n * SIZE, dtype=dtype, seed=ord(x)) for x, n in heads.items()}
    shapes = {name: ("b", "s", x.shape[2]) for name, x in feeds.items()}
    for seed, name in enumerate(("past_k", "past_v")):
        feeds[name] = normal(batch, GROUPS, before, SIZE, dtype=dtype, seed=seed)
        shapes[name] = ("b", GROUPS, "p", "d")
    if "at" in words:
        feeds["at"], shapes["at"] = octets(batch, tokens).astype("i8") % 6, ("b", "s")
    if "bias" in words:
        feeds["bias"] = normal(1, HEADS, tokens, max(totals), dtype=dtype)
        shapes["bias"] = (1, HEADS, "s", "t")
    if by_mask:
        feeds["attention_mask"], shapes["attention_mask"] = mask_of(totals), ("b", "t")
    else:
        feeds |= {"last": np.int32(totals) - 1, "total": np.int32([max(totals)])}
    pairs = SIZE // (4 if "half" in words else 2)
    weights = {x: normal(12, pairs, dtype=dtype, seed=n) for n, x in enumerate(("cos", "sin"))}
    weights |= {"sinks": normal(HEADS, dtype=dtype), "w": normal(SIZE, dtype=dtype)}
    optional = " ".join(name if name in words else "-" for name in OPTIONAL)
    inputs = f"q {'- -' if 'packed' in words else 'k v'} past_k past_v last total {optional} {more}"
    settings = {"num_heads": HEADS, "kv_num_heads": GROUPS, **dict(attributes)}
    nodes = [node("GroupQueryAttention", inputs, "y present_k present_v", **settings)]
    return graph(lengths() * by_mask + nodes, feeds, weights, **shapes if by_mask else {}), feeds


@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize("call", CALLS)
def test_each_feature_in_each_kind_of_call(call, feature):
    model, feeds = attention(call, *FEATURES[feature])
    if feature == "window":  # A token of padding may then have no real one in sight.
        _, tokens, totals = CALLS[call]
        real = np.arange(tokens)[:, None] < np.reshape(totals, (-1, 1, 1))
        model.graph.initializer.append(onnx.numpy_helper.from_array(real.astype("f"), "real"))
        model.graph.node.append(node("Mul", "y real", "kept"))
        model.graph.output[0].name = "kept"
    check(model, feeds)


@pytest.mark.parametrize("call", CALLS)
def test_lengths_may_be_inputs(call):
    check(*attention(call, "packed cos sin bias", {"do_rotary": 1}, by_mask=False))


@pytest.mark.parametrize("call", ["prompt", "token", "padded token"])
def test_a_cache_of_halves_stays_one(call):
    model, feeds = attention(call, *FEATURES["packed"], dtype="f2")
    check(model, feeds, tolerance=4e-3)
    loaded = load(model)
    assert [loaded.nodes[port.node].op.name for port in loaded.outputs[1:]] == ["Concat"] * 2


def test_the_past_may_be_omitted():
    model, feeds = attention("padded prompt", *FEATURES["packed"], by_mask=False)
    model.graph.node[-1].input[3:5] = ["", ""]
    check(model, feeds)


@pytest.mark.parametrize("capacity", [0, 3, 5])
def test_a_sliding_cache_holds_the_latest_tokens(capacity):
    """onnxruntime needs room for a window from the start, and leaves the rest of it unspecified."""
    settings = {"do_rotary": 1, "local_window_size": 3, "sliding_window_cache": 1}
    model, feeds = attention("second prompt", "packed cos sin bias", settings)
    program, theirs, total = st.compile(model, target="reference"), oracle(model), 0
    ours, given = (np.zeros((2, 1, GROUPS, n, SIZE), "f") for n in (capacity, max(capacity, 3)))
    for tokens in (2, 1, 1, 1, 1, 4, 1):
        total += tokens
        feeds["q"] = normal(1, tokens, feeds["q"].shape[2], seed=total)
        feeds |= {"attention_mask": mask_of([total]), "bias": normal(1, HEADS, tokens, total)}
        y, *ours = program.run(None, feeds | {"past_k": ours[0], "past_v": ours[1]})
        wanted, *given = theirs.run(None, feeds | {"past_k": given[0], "past_v": given[1]})
        assert_same(y, wanted, atol=1e-5)
        held = np.count_nonzero(ours[1][0, 0, :, 0])
        assert held >= min(total, 3) and ours[0].shape == given[0].shape
        assert_same(np.array(ours)[..., :held, :], np.array(given)[..., :held, :], atol=1e-5)


def test_queries_and_keys_may_be_normalised_first():
    """onnxruntime has no kernel for that on a CPU, so the oracle gets them normalised."""
    settings = {"do_rotary": 1, "qk_norm_epsilon": 0.5, "k_norm_epsilon": 2.0}
    fused, feeds = attention("token", "cos sin", settings, more="- - w w")
    given = dict(feeds)
    for name, epsilon in (("q", 0.5), ("k", 2)):
        x = feeds[name].reshape(-1, SIZE)
        x = x / np.sqrt((x * x).mean(1, keepdims=True) + epsilon) * normal(SIZE)
        given[name] = x.reshape(feeds[name].shape)
    expected = oracle(attention("token", "cos sin", {"do_rotary": 1})[0]).run(None, given)
    for pair in zip(st.compile(fused, target="reference")(**feeds), expected, strict=True):
        assert_same(*pair, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu", "cuda-emulated"])
def test_compiled_code_serves_each_kind_of_call(target):
    feature = "packed cos sin bias sinks", {"do_rotary": 1, "softcap": 3.0, "local_window_size": 4}
    program = st.compile(attention("token", *feature)[0], target=target)
    for call in CALLS if target == "cpu" else ("padded prompt", "token"):
        assert_agrees(program, *attention(call, *feature))


@pytest.mark.parametrize(
    ("attributes", "more", "message"),
    [
        ({"sliding_window_cache": 1}, "", "its 'sliding_window_cache' needs a 'local_window_size'"),
        ({"k_quant_type": "PER_TENSOR"}, "", "k_quant_type='PER_TENSOR' is not supported"),
        ({"qk_output": 1}, "", "qk_output=1 is not supported"),
        ({}, "w", "its input 'k_scale' is not supported"),
        ({}, "- - - - last", "its input 'query_seqlens' is not supported"),
        ({"do_rotary": 1}, "", "the input 'cos_cache' is omitted"),
        ({"kv_num_heads": 0}, "", "its numbers of heads must be positive"),
    ],
)
def test_what_it_cannot_do_is_refused(attributes, more, message):
    with pytest.raises(st.ModelError, match=f"GroupQueryAttention node 'y': {message}"):
        load(attention("token", "", attributes, more=more)[0])


@pytest.mark.parametrize("last", [[6, 7], [-1, 6]])
def test_lengths_beyond_the_cache_are_an_error(last):
    model, feeds = attention("token", by_mask=False)
    with pytest.raises(st.InputError, match=r"'seqlens_k' must lie within.*input.* 'last'"):
        st.compile(model, target="reference")(**feeds | {"last": np.int32(last)})


def test_the_general_program_is_made_only_from_the_same_file(tmp_path):
    model, feeds = attention("padded token", *FEATURES["packed"])
    onnx.save(model, path := tmp_path / "model.onnx")
    program = st.compile(path, target="reference")
    onnx.save(attention("padded token", *FEATURES["sinks"])[0], path)
    assert_agrees(program, *attention("token", *FEATURES["packed"]))
    with pytest.raises(st.InputError, match=r"is padded.*the model has changed"):
        program(**feeds)
    onnx.save(model, path)
    assert_agrees(program, model, feeds)


def decoder():
    """One layer, whose head is tied to its embedding."""
    width, words = 2 * SIZE, 40
    sizes = {"head": (words, width), "qkv": ((HEADS + 2 * GROUPS) * SIZE, width)}
    weights = {"rows": [words, width // 2], "g": normal(width) / 4 + 1}
    weights |= {"cos": np.cos(normal(12, SIZE // 2)), "sin": np.sin(normal(12, SIZE // 2))}
    for name, (n, k) in (sizes := sizes | {"o": (width, HEADS * SIZE)}).items():
        weights |= {name: octets(n, k // 32, 16), f"{name}_s": normal(n, k // 32) / 40}

    def product(x, name, y):
        n, k = sizes[name]
        return node("MatMulNBits", f"{x} {name} {name}_s", y, K=k, N=n, block_size=32)

    inputs = "packed - - past.key past.value last total cos sin"
    heads = {"num_heads": HEADS, "kv_num_heads": GROUPS, "do_rotary": 1}
    nodes = [
        *lengths(),
        node("Reshape", "head rows", "table"),
        node("GatherBlockQuantized", "table input_ids head_s", "x", block_size=32),
        node("SimplifiedLayerNormalization", "x g", "h"),
        product("h", "qkv", "packed"),
        node("GroupQueryAttention", inputs, "a present.key present.value", **heads),
        product("a", "o", "mixed"),
        node("SkipSimplifiedLayerNormalization", "x mixed g", "z"),
        product("z", "head", "logits"),
    ]
    shapes = dict.fromkeys(("past.key", "past.value"), ("b", GROUPS, "p", "kv_cache_dim"))
    shapes |= {"input_ids": ("b", "s"), "attention_mask": ("b", "t")}
    return graph(
        nodes, decoder_feeds("token"), weights, "logits present.key present.value", **shapes
    )


def decoder_feeds(call):
    before, tokens, totals = CALLS[call]
    past = normal(2, len(totals), GROUPS, before, SIZE)
    ids = octets(len(totals), tokens).astype("i8") % 40
    feeds = {"input_ids": ids, "attention_mask": mask_of(totals)}
    return feeds | {"past.key": past[0], "past.value": past[1]}


@pytest.fixture(scope="module")
def compiled():
    return cache(lambda target: st.compile(decoder(), target=target))


@pytest.mark.parametrize("target", TARGETS)
def test_a_session_decodes_as_onnxruntime_does(target, compiled):
    program, theirs = compiled(target), oracle(decoder())
    assert program.inputs[2].shape == ("b", GROUPS, "p", SIZE)
    session = program.session({"present.key": "past.key", "present.value": "past.value"})
    feeds = decoder_feeds("prompt")
    for total in range(6, 9):
        logits, feeds["past.key"], feeds["past.value"] = theirs.run(None, feeds)
        assert_same(session(feeds["input_ids"], feeds["attention_mask"]), logits, atol=1e-4)
        feeds |= {"input_ids": logits[:, -1:].argmax(2), "attention_mask": mask_of([total] * 2)}


@pytest.mark.parametrize("target", TARGETS)
def test_a_session_decodes_a_padded_batch(target, compiled):
    session = compiled(target).session({"present.key": "past.key", "present.value": "past.value"})
    feeds, theirs = decoder_feeds("padded prompt"), oracle(decoder())
    given = {name: feeds[name] for name in ("input_ids", "attention_mask")}
    for _ in range(4):
        logits, feeds["past.key"], feeds["past.value"] = theirs.run(None, feeds)
        assert_same(session(**given), logits, atol=1e-4)
        assert session.length == feeds["attention_mask"].shape[1]
        given = {"input_ids": logits[:, -1:].argmax(2)}
        feeds |= given | {
            "attention_mask": np.pad(feeds["attention_mask"], ((0, 0), (0, 1)), "maximum")
        }
    with pytest.raises(st.InputError, match="index 1000"):
        session(input_ids=np.full((2, 1), 1000))
    assert session.length == feeds["attention_mask"].shape[1] - 1


def test_an_inference_session_serves_each_kind_of_call():
    session = st.InferenceSession((model := decoder()).SerializeToString(), target="reference")
    for call in CALLS:
        assert_agrees(session, model, decoder_feeds(call))


@pytest.mark.slow
def test_an_optimised_model_serves_each_kind_of_call():
    written = st.optimize(model := decoder())
    assert {x.domain for x in written.graph.node} == {""}
    for call in CALLS:
        assert_agrees(oracle(written), model, decoder_feeds(call))


@pytest.mark.slow
def test_a_saved_program_says_what_it_assumes(compiled, tmp_path):
    compiled("cpu").save(path := tmp_path / "decoder.saturant")
    assert_agrees(program := st.load(path), decoder(), decoder_feeds("padded prompt"))
    with pytest.raises(st.InputError, match="assumes that no row of the past is padded"):
        program.run(None, decoder_feeds("padded token"))
    with pytest.raises(st.InputError, match="assumes that the past has no spare room"):
        program.run(None, decoder_feeds("token in a buffer"))
