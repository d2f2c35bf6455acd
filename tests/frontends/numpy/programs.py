"""Random NumPy programs that write through views, as text."""

import contextlib

import numpy as np

SHAPE = (4, 6)


def arguments(rng, shape=SHAPE):
    """Small whole numbers, whose sums are exact in any order."""
    return rng.integers(-9, 10, shape).astype(float), rng.integers(-1, 1, 3)


def function_of(lines):
    space = {"np": np}
    exec("def program(x, picks):\n    " + "\n    ".join(lines), space)
    return space["program"]


class Writer:
    """Runs each line as it writes it, and so knows the shapes."""

    def __init__(self, rng):
        self.rng, self.lines, self.names = rng, [], []
        self.space = dict(zip(("x", "picks"), arguments(rng), strict=True), np=np)

    def one_of(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def shape(self, text):
        return np.shape(eval(text, self.space))

    def key(self, name):
        def entry(size):
            start, stop = sorted(self.rng.integers(0, size + 1, 2))
            slices = [f"{start}:{stop}", f"{start}:", "1:-1", ":-1", ":", "::2", "1::3", "::-1"]
            slices += [f"{stop}::-2"]
            return self.one_of(*slices, *[f"{self.rng.integers(-size, max(size, 1))}"] * 2)

        entries = [entry(n) for n in self.shape(name)][: self.rng.integers(1, 4)]
        if self.rng.random() < 0.2 or not entries:
            entries.insert(self.rng.integers(len(entries) + 1), self.one_of("None", "..."))
        return ", ".join(entries)

    def sizes(self, name):
        count = int(np.prod(self.shape(name)))
        factor = self.one_of(*(n for n in (1, 2, 3, 4) if count % n == 0))
        return self.one_of("-1", f"({factor}, -1)", f"(-1, {factor})", f"({factor}, 1, -1)")

    def made(self):
        return self.one_of(
            *("x.copy()", "x * 2", "x.T + 1", "np.copy(x.T)", "np.zeros_like(x)", "x.T.copy()"),
            *("np.zeros(x.shape)", "np.ones((3, 2, 4))", "np.arange(12.0) * 2", "np.eye(4)"),
            *("np.full((6, 4), 7.0, order='F')", "np.array([x[0], x[1]])", "np.ones_like(x.T)"),
        )

    def derived(self, a):
        return self.one_of(
            *[f"{a}[{self.key(a)}]"] * 5,
            *[f"{a}.reshape({self.sizes(a)})"] * 3,
            *(f"{a}.T", f"{a}.ravel()", f"{a}.flatten()", f"np.flip({a}, -1)", f"{a}.T.ravel()"),
            *(f"{a}.reshape({self.sizes(a)}, order='F')", f"np.moveaxis({a}, 0, -1)", f"{a} + 1"),
            *(f"np.asarray({a})", f"np.ascontiguousarray({a})", f"np.array({a})", f"-{a}.T"),
            *(f"{a}.astype(float, copy=False)", f"np.array_split({a}, 2)[1]", f"{a}[picks[0]]"),
            *(f"np.einsum('ij->ji', {a})", f"np.einsum('ii->i', {a})", f"np.rot90({a})"),
            *(f"{a} - {self.one_of(*self.names)}", f"np.where({a} > 0, {a}, 1)", f"{a}[picks]"),
        )

    def value(self, target):
        """An expression that broadcasts to the target, and may overlap it."""
        shape, other = self.shape(target), self.one_of(*self.names)
        whole = f"x.ravel()[:{int(np.prod(shape))}].reshape({shape})"
        row = f"x.ravel()[:{shape[-1]}]" if shape else "x[0, 0]"
        flipped = f"np.flip({target})"
        return self.one_of("3", "x[0, 1]", whole, whole, row, flipped, f"{other}.sum()", other)

    def write(self, a):
        target, mask = f"{a}[{self.key(a)}]", f"{a}[{a} > 0]"
        picked = self.one_of(f"{a}[picks]", f"{a}[..., picks]", f"{a}[[0, -1]]", f"{a}[picks, 0]")
        operator = self.one_of("=", "=", "+=", "-=")
        return self.one_of(
            *[f"{target} {operator} {self.value(target)}"] * 6,
            f"{picked} {operator} {self.value(picked)}",
            f"{a} -= {self.value(a)}",
            f"{mask} {operator} {self.one_of('2', f'{mask} * 2', f'np.cumsum({mask})')}",
            f"{a}[..., ({a} > 0).reshape(-1, {a}.shape[-1])[0]] = 5",
            f"np.add({a}, {self.value(a)}, out={a})",
            f"np.negative({target}, out={target}, where={target} < 2)",
            f"np.{self.one_of('add', 'maximum', 'subtract')}.at({a}, picks, x[1, 1])",
            f"np.copyto({target}, {self.value(target)})",
            f"np.fill_diagonal({a}, x[0, 2])" if len(self.shape(a)) == 2 else f"{a}.fill(4)",
        )

    def line(self):
        """One more, unless NumPy refuses it."""
        name, kind = f"v{len(self.names)}", self.rng.random() if self.names else 0
        with contextlib.suppress(IndexError, TypeError, ValueError):
            if kind < 0.5:
                text = self.made() if kind < 0.08 else self.derived(self.one_of(*self.names[-3:]))
                if isinstance(value := eval(text, self.space), np.ndarray) and value.size:
                    self.space[name] = value
                    self.names.append(name)
                    self.lines.append(f"{name} = {text}")
            else:
                exec(text := self.write(self.one_of(*self.names)), self.space)
                self.lines.append(text)


def program(seed, length=12):
    """Its lines. It returns every array that it made."""
    writer = Writer(np.random.default_rng(seed))
    while len(writer.lines) < length:
        writer.line()
    return [*writer.lines, f"return x + 0, {', '.join(writer.names)}"]
