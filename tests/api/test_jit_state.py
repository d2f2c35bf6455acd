"""`st.jit` gives what the function would give now, whatever it reads and however that changes."""

import cProfile
import sys
import textwrap
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import saturant as st
from saturant import decorator
from saturant.frontends.numpy import tracing

X = np.arange(6.0).reshape(2, 3)

PRELUDE = """
import array, collections, contextvars, dataclasses, enum, functools, operator, os, sys, threading
import types, weakref
import numpy as np
import saturant as st
W, K = np.arange(9.0).reshape(3, 3), 2.0
class Box:
    def __init__(self, **items):
        vars(self).update(items)
"""

#: Each defines `f`. Each line after the dashes then changes what `f` gives.
CASES = {
    "global number": "f = lambda x: x * K\n--\nK = 3.0\nK = 4\nK = np.float32(5)\nK = 2.0",
    "sign of zero": "K = 0.0\nf = lambda x: np.copysign(x + 1, K)\n--\nK = -0.0",
    "flag": "ON = True\nf = lambda x: x + 1 if ON else -x\n--\nON = False\nON = True",
    "string": "S = 'a'\nf = lambda x: x + len(S)\n--\nS = 'ab'",
    "hidden built-in": "f = lambda x: x * abs(-2)\n--\nabs = lambda n: n",
    "array": "f = lambda x: x @ W\n--\nW[2, 1] += 1\nW = W + 1\nW *= 0\nW += 1\nW = W[:, :2]",
    "derived": "f = lambda x: x @ (W * 2) + W.sum()\n--\nW[0, 0] = 7\nW = W.T",
    "row": "f = lambda x: x * W[0] + W[2, 2]\n--\nW[0, 1] = 7\nW[2, 2] = 1\nW = W + 1",
    "shape": "f = lambda x: x * W.shape[0]\n--\nW = np.ones(5)",
    "branch": "f = lambda x: x if W.min() >= 0 else -x\n--\nW[1, 1] = -1",
    "operand and more": "f = lambda x: x @ W if W[1].sum() > 0 else -x\n--\nW[1] = -1",
    "operand of NumPy's": "g = lambda v: v @ W\nf = lambda x: g(x) + g(np.ones(3))\n--\nW += 1",
    "operand in a loop": """
        def f(x):
            vs = []
            for v in (x, np.ones(3)):
                vs.append(v @ W)
            return vs[0] + vs[1]
        --
        W += 1
    """,
    "operand in a recursion": """
        f = lambda x, n=1: (f(np.ones(3), 0) if n else 0) + x @ W
        --
        W += 1
    """,
    "operand of a helper": "g = lambda x, w: x @ w + w.sum()\nf = lambda x: g(x, W)\n--\nW += 1",
    "operand under two names": "V = W.T\nf = lambda x: x @ W + V.sum()\n--\nW += 1",
    "operand and a row": "V = W[1]\nf = lambda x: x @ W + V.sum()\n--\nW[0] += 1\nW += 1",
    "operand that is changed back": """
        V = W[1:]
        def f(x):
            np.negative(V, out=V)
            y = x @ W
            np.negative(V, out=V)
            return y
        --
        W[0] += 1
    """,
    "swap": "f = lambda x: x @ W\n--\nW[[0, 1]] = W[[1, 0]]",
    "base": "V = W[::2, 1]\nf = lambda x: x.T * V\n--\nW[2, 1] = 0\nW.T[1][0] = 9",
    "transposed": "V = W.T\nf = lambda x: x @ V\n--\nW[2, 1] = 0",
    "broadcast": "V = np.broadcast_to(W[1], (2, 3))\nf = lambda x: x * V\n--\nW[1, 1] = 0",
    "read-only": "V = W[0]\nW.flags.writeable = False\nf = lambda x: x @ W\n--\nV[1] = 8",
    "objects": "A = np.array([1, 2], object)\nf = lambda x: x * A.sum()\n--\nA[0] = 5",
    "record": "A = np.ones(2, 'f8,i4')[0]\nf = lambda x: x * A['f0']\n--\nA['f0'] = 5",
    "masked": "M = np.ma.array(W, mask=W > 9)\nf = lambda x: x * M.sum()\n--\nM[1] = np.ma.masked",
    "buffer": "B = array.array('d', [1, 2, 3])\nf = lambda x: x * np.asarray(B)\n--\nB[1] = 7",
    "polynomial": "P = np.poly1d([1.0, 2])\nf = lambda x: x * P(2)\n--\nP.coeffs[0] = 7",
    "lookup": "f = lambda x: np.take(W, x.astype(int))\n--\nW[0, 1] = 5\nW[0, 2] = 5",
    "dict": "D = {'a': 1, 'b': [W]}\nf = lambda x: x @ D['b'][0] + D['a']\n--\nD['a'] = 2\nW += 1",
    "missing key": "D = {}\nf = lambda x: x * D.get('a', 2)\n--\nD['a'] = 3\ndel D['a']",
    "order": """
        D = collections.OrderedDict(a=1, b=2)
        f = lambda x: x * [*D.values()][0]
        --
        D.move_to_end('a')
    """,
    "list": "L = [1, 2]\nf = lambda x: x * sum(L)\n--\nL.append(3)\nL[0] = 5\nL.pop()",
    "last": "L = [1]\nf = lambda x: x * L[-1]\n--\nL.append(3)",
    "set": "S = {1}\nf = lambda x: x + (2 in S)\n--\nS.add(2)",
    "deque": "Q = collections.deque([1], 1)\nf = lambda x: x * Q[0]\n--\nQ.append(2)",
    "chain": "D = {0: 1}\nC = collections.ChainMap({}, D)\nf = lambda x: x * C[0]\n--\nD[0] = 2",
    "proxy": "D = {0: 1}\nP = types.MappingProxyType(D)\nf = lambda x: x * P[0]\n--\nD[0] = 2",
    "named tuple": "P = collections.namedtuple('P', 'w')(W)\nf = lambda x: x @ P.w\n--\nW += 1",
    "closure": """
        def make():
            k = 1
            def put(value):
                nonlocal k
                k = value
            return lambda x: sum(x * k for _ in range(2)), put
        f, put = make()
        --
        put(2)
        put(W[0])
        W[0, 0] = 3
    """,
    "method": """
        class Net:
            bias = 1
            def __init__(self):
                self.layers = [Box(w=W.copy()), Box(w=W.copy())]
            @st.jit(target='reference')
            def apply(self, x):
                return x @ self.layers[0].w + self.bias
        net = Net()
        f = net.apply
        jitted, plain = net.apply, lambda x: Net.apply.__wrapped__(net, x)
        --
        net.layers[0].w[0, 0] = 5
        net.layers[0].w = W * 2
        net.layers[0] = Box(w=W)
        Net.bias = 2
        net.bias = 3
        del net.bias
    """,
    "inheritance": """
        class A:
            k = 1
            def get(self): return self.k
            @classmethod
            def more(cls): return cls.k
        class B(A):
            def get(self): return super().get() + self.more()
        b = B()
        f = lambda x: x * b.get()
        --
        A.k = 2
        B.k = 3
        A.get = lambda self: 10
        b.__class__ = A
    """,
    "property": """
        class A:
            __slots__ = ('_k', '__hidden')
            def __init__(self): self._k = self.__hidden = 1
            k = property(lambda self: self._k * K + self.__hidden)
        a = A()
        f = lambda x: x * a.k
        --
        a._k = 2
        K = 5
        a._A__hidden = 7
    """,
    "cached property": """
        class A:
            @functools.cached_property
            def k(self): return K
        a = A()
        f = lambda x: x * a.k
        --
        K = 5; del a.k
    """,
    "getattr": """
        b = Box(w0=1, w1=2)
        f = lambda x: x * sum(getattr(b, f'w{i}', 0) for i in range(3))
        --
        b.w1 = 5
        b.w2 = 5
    """,
    "hasattr": "b = Box()\nf = lambda x: x + hasattr(b, 'k')\n--\nb.k = 1",
    "vars": "b = Box(k=1)\nf = lambda x: x * sum(vars(b).values())\n--\nb.k = 2\nb.j = 2",
    "attrgetter": "b, g = Box(k=1), operator.attrgetter('k')\nf = lambda x: x * g(b)\n--\nb.k = 2",
    "dotted": "b = Box(k=1)\nf = lambda x: x * functools.reduce(getattr, 'k', b)\n--\nb.k = 2",
    "event": "e = threading.Event()\nf = lambda x: x + e.is_set()\n--\ne.set()",
    "own module": """
        def f(x):
            import case
            return x * x.dtype.type(case.K) if type(x) is np.ndarray else None
        --
        K = 5
    """,
    "jitted call": """
        class A(Box):
            @st.jit(target='reference')
            def __call__(self, x): return x * self.k
        a = A(k=1)
        f = lambda x: a(x)
        --
        a.k = 2
        A.__call__ = st.jit(lambda self, x: -x, target='reference')
    """,
    "match": """
        b = Box(k=1)
        def f(x):
            match b:
                case Box(k=k): return x * k
        --
        b.k = 2
    """,
    "attribute dict": """
        class D(dict): __getattr__ = dict.__getitem__
        d = D(k=1)
        f = lambda x: x * d.k
        --
        d['k'] = 2
    """,
    "dataclass": """
        C = dataclasses.make_dataclass('C', ['k', ('j', int, 1)])
        c = C(1)
        f = lambda x: x * dataclasses.replace(c, j=2).k + C.j
        --
        c.k = 2
        c = C(3)
        C.j = 5
    """,
    "namespace": "n = types.SimpleNamespace(k=1)\nf = lambda x: x * n.k\n--\nn.k = 2",
    "enum": "E = enum.Enum('E', 'a b')\ne = E.a\nf = lambda x: x + (e is E.a)\n--\ne = E.b",
    "module": "m = types.ModuleType('m')\nm.k = 1\nf = lambda x: x * m.k\n--\nm.k = 2",
    "import": """
        def f(x):
            from case import K as k
            return x * k
        --
        K = 5
    """,
    "import by its name": "def f(x):\n from case import K\n return x * K\n--\nK = 5",
    "lazy module": """
        m = types.ModuleType('m')
        m.__getattr__ = lambda name: 1
        f = lambda x: x * m.k
        --
        m.__getattr__ = lambda name: 2
        m.k = 3
    """,
    "template": "b = Box(k=1)\nf = lambda x: x * int('{0.k}'.format(b))\n--\nb.k = 2",
    "identity": "A = B = [1]\nf = lambda x: x + (A is B)\n--\nB = [1]\nA = B",
    "new operator": "b = Box()\nf = lambda x: x + bool(b)\n--\nBox.__len__ = lambda self: 0",
    "logger": """
        import logging
        log = logging.Logger('', 20)
        f = lambda x: x + log.isEnabledFor(10) + log.level
        --
        log.level = 30
        log.disabled = True; log.level = 5
    """,
    "globals": "f = lambda x: x * globals()['K']\n--\nK = 5",
    "eval": "f = lambda x: x * eval('K')\n--\nK = 5",
    "environment": "f = lambda x: x * int(os.getenv('CASE_K'))\n--\nos.environ['CASE_K'] = '2'",
    "helper": """
        def g(x): return h(x) + 1
        def h(x): return x * K
        f = lambda x: g(x)
        --
        K = 5
        h = lambda x: x - K
        h.__code__ = (lambda x: x + K).__code__
        g = np.exp
    """,
    "function attribute": "def f(x): return x * f.k\nf.k = 1\n--\nf.k = 2",
    "argument": "f = lambda x, g: g(x)\nmore = [lambda x: x * K]\n--\nK = 5",
    "class argument": "Box.k = 1\nf = lambda x, c: x * c.k\nmore = [Box]\n--\nBox.k = 5",
    "defaults": """
        def f(x, w=W, *, ks=[1]): return x @ w + ks[0]
        --
        W += 1
        f.__kwdefaults__['ks'][0] = 2
        f.__defaults__ = (-W,)
    """,
    "partial": """
        f = functools.partial(lambda v, x, w: x @ w * K + v, W[0], w=W.copy())
        --
        W[0, 0] = 4
        K = 5
        f.keywords['w'][1] = 0
    """,
    "callable": """
        class A(Box):
            def __call__(self, x): return x * self.k
        f = A(k=1)
        --
        f.k = 2
        A.__call__ = lambda self, x: -x
    """,
    "decorated": """
        def twice(g):
            return functools.wraps(g)(lambda x: g(g(x)))
        f = twice(np.errstate(all='ignore')(lambda x, w=W: x @ w))
        --
        W += 1
    """,
    "cached helper": """
        config = functools.lru_cache(lambda: {'k': K})
        f = lambda x: x * config()['k']
        --
        config()['k'] = 3
        K = 5; config.cache_clear()
    """,
    "vectorised": """
        def make(ks): return np.frompyfunc(lambda n: n * ks[0], 1, 1)
        L = [1]
        g = make(L)
        f = lambda x: x * g(2)
        --
        L[0] = 3
    """,
    "nested jit": """
        g = st.jit(lambda x: x @ W, target='reference')
        g(np.ones(3))
        f = lambda x: g(x) + g(np.ones(3))
        --
        W += 1
        g = st.jit(lambda x: x * K, target='reference')
        K = 7
    """,
    "nested compile": """
        g = lambda x: x @ W
        f = lambda x: x + st.compile(g, W[0], target='reference')(np.ones(3)) * K
        --
        W[2] += 1
        K = 7
    """,
    "another thread": """
        from concurrent.futures import ThreadPoolExecutor
        def f(x):
            with ThreadPoolExecutor(1) as pool:
                return x * pool.submit(lambda: K).result()
        --
        K = 5
    """,
    "thread's own": "t = threading.local()\nt.k = 1\nf = lambda x: x * t.k\n--\nt.k = 2",
    "context": "v = contextvars.ContextVar('', default=1)\nf = lambda x: x * v.get()\n--\nv.set(2)",
    "weak": "b = Box(k=1)\nr = weakref.ref(b)\nf = lambda x: x * r().k\n--\nb.k = 2",
    "weak proxy": "b = Box(k=1)\nr = weakref.proxy(b)\nf = lambda x: x * r.k\n--\nb.k = 2",
    "file": "np.save(PATH, W)\nf = lambda x: x @ np.load(PATH)\n--\nnp.save(PATH, -W)",
    "column": """
        C = st.Jagged(np.arange(3.0), [1, 2])
        f = lambda x: x.T * st.jagged.segment_sum(C)
        --
        C.values[0] = 5
        C.lengths = np.array([2, 1])
    """,
    "result": "f = lambda x: (x[0, 0], K)\n--\nK = 5",
}
#: In these nothing can show that the state is the same, so each call traces.
UNGUARDED = {"another thread", "file", "globals", "nested compile", "vectorised", "weak proxy"}


@pytest.fixture
def module(monkeypatch, tmp_path):
    """Makes a module of some text."""

    def make(text):
        made = types.ModuleType("case")
        made.PATH = str(tmp_path / "w.npy")
        monkeypatch.setitem(sys.modules, "case", made)
        monkeypatch.setenv("CASE_K", "1")
        exec(PRELUDE + textwrap.dedent(text), vars(made))
        return made

    return make


@pytest.fixture
def counts(monkeypatch):
    """How many traces and compiles there have been."""
    found = {"traces": 0, "compiles": 0}

    def counted(owner, name, key):
        function = getattr(owner, name)

        def wrapper(*args):
            found[key] += 1
            return function(*args)

        monkeypatch.setattr(owner, name, wrapper)

    counted(tracing, "_run", "traces")
    counted(decorator, "compile_source", "compiles")
    return found


def jit(function):
    return st.jit(function, target="reference")


@pytest.mark.parametrize("least_lent", [0, 1000])
@pytest.mark.parametrize("name", CASES)
def test_a_change_is_seen_and_nothing_else_is_traced_again(
    name, least_lent, module, counts, monkeypatch
):
    monkeypatch.setattr(tracing, "_LEAST_LENT", least_lent)
    text, changes = textwrap.dedent(CASES[name]).split("\n--\n")
    case = module(text)
    plain, more = getattr(case, "plain", case.f), getattr(case, "more", ())
    jitted, before = getattr(case, "jitted", None) or jit(case.f), None
    for change in ["", *changes.strip().splitlines()]:
        exec(change, vars(case))
        found, expected = jitted(X, *more), plain(X, *more)
        np.testing.assert_allclose(found, expected, err_msg=change)
        assert not np.array_equal(expected, before)
        jitted(X, *more)
        before, traces = expected, counts["traces"]
        np.testing.assert_allclose(jitted(X + 1, *more), plain(X + 1, *more))
        assert counts["traces"] == traces or name in UNGUARDED
    np.testing.assert_allclose(jitted.program(X, *more)(X, *more), before)


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_training_in_place_compiles_twice(target, counts):
    w, b, frozen = np.zeros((3, 3)), np.zeros(3), np.eye(3)[::-1]

    def step(x):
        return np.tanh(x @ w + b) @ (w.T * rate) @ frozen

    jitted = st.jit(step, target=target)
    for at in range(6):
        rate = 1 / (at + 1)
        np.testing.assert_allclose(jitted(X), step(X))
        w -= np.arange(9).reshape(3, 3) / 50
        b += 0.1
    assert counts == {"traces": 6, "compiles": 2}
    assert w.flags.writeable and b.flags.writeable


LENT = [
    "x @ B",
    "(B.T @ x.T).T * B.shape[0]",
    "np.dot(x, box.w) + x @ params['w']",
    "np.einsum('ij,jk', x, B)",
    "np.take(box.w, x.astype(int))",
    "layer(x) + layer(-x * x)",
    "(x @ F).sum(0) - B",
    "st.jagged.embedding_bag(B, st.Jagged(x[0].astype(int), [1, 2]))",
]


@pytest.mark.parametrize("expression", LENT)
def test_a_large_operand_is_read_where_it_lies(expression, module, counts):
    case = module(f"""
        B = np.ones((3, 20_000))
        box, params, F = Box(w=B), {{'w': B}}, np.asfortranarray(B)
        layer = lambda x: x @ box.w
        f = lambda x: {expression}
    """)
    jitted = st.jit(case.f, target="cpu" if expression == LENT[1] else "reference")
    for at in range(3):
        case.B[at, 1] = case.F[at, 7] = at + 2
        np.testing.assert_array_equal(jitted(X), case.f(X))
    assert counts["compiles"] == 1 and counts["traces"] == 1 + ("Jagged" in expression)
    program, expected = jitted.program(X), case.f(X)
    exec("B += 1; B = box.w = params['w'] = B * 2", vars(case))
    np.testing.assert_array_equal(jitted(X), case.f(X))
    np.testing.assert_array_equal(program(X), expected)
    assert counts["compiles"] == 2


def test_a_result_shares_no_memory_with_the_state():
    w, small = np.ones(50_000), np.ones(3)
    jitted = st.jit(lambda x: (np.einsum("i,->i", w, x**0), small))
    for value in (2, 3, 3, 3):
        w[0] = small[0] = value
        for result in jitted(np.array(1.0)):
            assert result[0] == value
            result[0] = 0
        assert w[0] == small[0] == value


@pytest.mark.parametrize("extra", [None, st.Jagged.from_rows([[1]])])
def test_a_dict_is_gone_through_in_the_order_of_this_call(extra):
    jitted = jit(lambda parts, extra: np.concatenate([*parts.values()]))
    for keys in ("ab", "ba", "ab"):
        parts = {key: np.array([ord(key)]) for key in keys}
        assert jitted(parts, extra).tolist() == [*map(ord, keys)]


def test_every_shape_sees_the_same_value():
    w = np.ones(3)
    jitted = jit(lambda x: x * w)
    for value in (1, 2, 3):
        w[1] = value
        assert [jitted(X[:rows])[0, 1] for rows in (1, 2, 1)] == [value] * 3


def test_a_function_of_columns_keeps_its_symbolic_program(counts):
    table = np.arange(4.0)
    jitted = jit(lambda ids: st.jagged.embedding_bag(table, ids))
    for rows in range(1, 6):
        table[1] = rows
        assert jitted(st.Jagged.from_rows([[1, 2]] * rows)).tolist() == [rows + 2] * rows
    assert counts["compiles"] == 2


def test_a_flag_that_goes_back_and_forth_is_traced_once_each_way(counts):
    config = {"training": True}
    jitted = jit(lambda x: np.exp(x) if config["training"] else -x)
    for training in (True, False) * 3:
        config["training"] = training
        np.testing.assert_array_equal(jitted(X), np.exp(X) if training else -X)
    assert counts == {"traces": 2, "compiles": 2}


def test_what_is_not_read_may_change_freely(module, counts):
    case = module("""
        state, box, log, calls = {'w': W, 'step': 0, 'n': 0}, Box(k=1, step=0, n=0), [], 0
        TABLE, rng = np.ones((4, 3)), np.random.default_rng(0)
        def f(x):
            global calls
            calls += 1
            box.n += 1
            state['n'] += 1
            log.append(x.shape)
            noise = rng.normal() if box.k > 1 else 0
            return x @ state['w'] * box.k * K + TABLE[0] + noise
    """)
    jitted = jit(case.f)
    for _ in range(3):
        jitted(X), jitted(X[:1])
        exec("state['step'] += 1; box.step += 1; TABLE[1] += 1; rng.normal()", vars(case))
        exec("K = float('2'); state['w'] = W.copy()", vars(case))
    assert counts["traces"] == 2
    assert (case.calls, case.box.n, case.state["n"], len(case.log)) == (2,) * 4


def test_activations_that_are_kept_on_self_are_no_state(counts):
    class Net:
        def forward(self, x):
            self.hidden, self.scale = [np.tanh(x)], np.ones(3) * 2
            self.hidden.append(self.hidden[0] * self.scale)
            return sum(self.hidden)

    jitted = jit(Net().forward)
    for x in (X, X[:1]) * 4:
        np.testing.assert_allclose(jitted(x), np.tanh(x) * 3)
    assert counts == {"traces": 3, "compiles": 2}
    np.testing.assert_allclose(st.compile(Net().forward, X, target="reference")(X), np.tanh(X) * 3)


def test_a_traced_value_that_is_carried_to_the_next_call_is_refused():
    state = [np.zeros(3)]

    def step(x):
        state[0] = state[0] + x
        return state[0]

    jitted = jit(step)
    np.testing.assert_array_equal(jitted(X), X)
    with pytest.raises(st.ModelError, match="store it for later"):
        jitted(X)


def test_a_program_is_a_snapshot_of_the_moment():
    w = np.ones(3)

    def function(x):
        return x * w

    jitted, compiled, programs = jit(function), st.compile(function, X, target="reference"), []
    for value in (2, 3, 4):
        w[1] = value
        assert jitted(X)[0, 1] == value
        programs += [jitted.program(X)] * (value > 2)
    assert [program(X)[0, 1] for program in (compiled, *programs)] == [1, 3, 4]
    assert [info.name for info in programs[-1].inputs] == ["x"]
    assert jitted.program(X) is programs[-1]


def test_a_default_that_was_written_to_is_not_taken_for_the_fixed_one():
    w, ks = np.ones(3), [1]

    def function(x, w=w, ks=ks, zero=0.0):
        return np.copysign(x * w * ks[0], zero)

    program = st.compile(function, X, target="reference")
    w[1] = ks[0] = 2
    np.testing.assert_array_equal(program(X), X)
    for given in ({"w": w}, {"ks": ks}, {"zero": -0.0}):
        with pytest.raises(st.InputError, match="was fixed as"):
            program(X, **given)


def test_an_array_that_is_too_large_to_compare_is_traced_each_time(monkeypatch, counts):
    monkeypatch.setattr(tracing, "_ALLOWANCE", 100)
    monkeypatch.setattr(tracing, "_BYTES_PER_SECOND", 0)
    table = np.ones(1000)
    jitted = jit(lambda x: x * table[: x.shape[1]])
    for value in (1, 1, 2):
        table[1] = value
        assert jitted(X)[0, 1] == value
    assert counts == {"traces": 3, "compiles": 2}
    monkeypatch.setattr(tracing, "_BYTES_PER_SECOND", 1e12)
    assert [jitted(X)[0, 1] for _ in range(3)] == [2] * 3
    assert counts == {"traces": 4, "compiles": 2}


def test_threads_get_their_own_results_while_a_weight_changes():
    w = np.ones(3)
    jitted = jit(lambda x: x * w)
    with ThreadPoolExecutor(4) as pool:
        for value in (1, 2, 3):
            w[:] = value
            results = list(pool.map(jitted, [X + at for at in range(8)]))
            np.testing.assert_array_equal(results, [(X + at) * value for at in range(8)])


def test_a_profiler_goes_on_after_a_trace():
    w = np.ones(3)
    jitted = jit(lambda x: x * w)
    with cProfile.Profile() as profile:
        jitted(X)
        w += 1
        result = jitted(X)
        textwrap.indent("", "")
    np.testing.assert_array_equal(result, X * 2)
    assert any(x.code is textwrap.indent.__code__ for x in profile.getstats())
