"""Random NumPy programs of views, writes, ufuncs and reductions, and awkward arguments for them.

A statement is kept only if NumPy runs it without complaint, and leaves small whole numbers in every
float array. So no order of summation can round, and the answers must be exactly equal.
"""

import math
import random
import warnings

import numpy as np

DTYPES = ["f8", "f8", "f8", "f4", "f4", "i8", "i8", "i4", "i1", "u1", "i2", "?", "c16", "f2"]
UNARY = ["negative", "square", "conjugate", "logical_not", "invert", "floor", "positive"]
ARITHMETIC = ["add", "add", "subtract", "multiply", "maximum", "minimum"]
BINARY = [*ARITHMETIC, "floor_divide", "remainder", "bitwise_xor", "less", "equal", "logical_or"]
REDUCTIONS = ["sum", "sum", "sum", "max", "min", "argmax", "argmin", "any", "all"]
_LARGEST, _MOST_ELEMENTS, _ATTEMPTS = 1000, 12_000, 20


def _unaligned(x):
    copy = np.frombuffer(bytearray(x.nbytes + 1), x.dtype, offset=1).reshape(x.shape)
    copy[...] = x
    return copy


def _fortran(x):
    return np.moveaxis(np.moveaxis(x, 0, -1).copy("F"), -1, 0)


_STORES = [*[np.copy] * 5, _fortran, _unaligned, lambda x: x.astype(x.dtype.newbyteorder())]
_CUTS = [*[np.s_[:]] * 8, np.s_[::-1], np.s_[1:], np.s_[:-1], np.s_[::2], np.s_[1::3]]


def _can_share(x):
    """nbx refuses writes to other overlapping arguments, which have tests of their own."""
    return len(x) == 1 and x.flags.aligned and x.dtype.isnative


def arguments(seed, rows):
    """Some arrays with `rows` first, and the memory that they are views of. They may overlap."""
    r, rng = random.Random(seed), np.random.default_rng(seed)
    sizes = r.choice([*[[2, 3, 4, 5, 6]] * 6, [4], [6], [0, 1, 3], [1, 3, 17, 35], [66, 70]])
    common, arrays, memories = r.choice(DTYPES), [], []
    for _ in range(r.randint(1, 3)):
        if not (memories and _can_share(memories[-1]) and r.random() < 0.4):
            rank = r.choice([0, 1, 1, 2, 2, 2, 2, 3, 3])
            shape = [r.choice(sizes) for _ in range(min(rank, 2 if max(sizes) > 9 else 3))]
            real, imag = rng.integers(-9, 10, (2, rows, *shape))
            dtype = r.choice([common, common, r.choice(DTYPES)])
            data = {"?": real > 0, "c16": real + 1j * imag}.get(dtype, real).astype(dtype)
            memories.append(r.choice(_STORES)(data))
        x = memories[-1]
        x = x[:, *(r.choice(_CUTS) for _ in x.shape[1:])]
        x = x.swapaxes(1, -1) if x.ndim > 1 and r.random() < 0.15 else x
        x.flags.writeable = r.random() > 0.05
        arrays.append(x)
    return arrays, memories


def row(arrays, number):
    """A loop over a vector gives scalars, and a single call gets 0-d arrays."""
    return [x[number] if len(x) > 1 else x[number, ...] for x in arrays]


class Program:
    """It suits every row of its arguments. With one row it is for `jit`, with more for `vmap`."""

    def __init__(self, seed):
        r = random.Random(f"program {seed}")
        self.seed, self.rows, self.lines = seed, r.choice([1, 1, 1, 1, 3, 18]), []
        self._replay()
        self.parameters = list(self.variables)
        for _ in range(r.choice([2, 3, 3, 4, 4, 5, 6, 7, 12])):
            any(self._attempt(_Writer(r, self.variables)) for _ in range(_ATTEMPTS))
        made = [name for name in self.variables if name not in self.parameters]
        self.results = [name for name in made if r.random() < 0.5 or name == made[-1]]

    @property
    def variables(self):
        return self._scopes[0]

    def _replay(self):
        arrays, _ = arguments(self.seed, self.rows)
        self._scopes = [dict(zip("abc", row(arrays, n), strict=False)) for n in range(self.rows)]
        for line in self.lines:
            self._run(line)

    def _run(self, line):
        code = compile(line, "<statement>", "exec")
        for scope in self._scopes:
            exec(code, {"np": np}, scope)

    def _attempt(self, writer):
        with warnings.catch_warnings(action="error"):
            try:
                self._run(line := writer.statement())
                is_fit = all(_is_exact(x) for scope in self._scopes for x in scope.values())
            except (ValueError, TypeError, IndexError, OverflowError, Warning):
                is_fit = False
        if is_fit:
            self.lines.append(line)
        else:
            self._replay()
        return is_fit

    def __str__(self):
        body = [*self.lines, f"return ({''.join(f'{name}, ' for name in self.results)})"]
        return "\n    ".join([f"def program({', '.join(self.parameters)}):", *body])

    def function(self):
        scope = {"np": np, "__name__": __name__}
        exec(compile(str(self), "<program>", "exec"), scope)
        return scope["program"]


def _is_exact(x):
    if x.size > _MOST_ELEMENTS or x.ndim > 4:
        return False
    return x.dtype.kind not in "fc" or bool(((abs(x) <= _LARGEST) & (x == x.round())).all())


class _Writer:
    """Writes the text of one statement, which NumPy may yet refuse."""

    def __init__(self, r, variables):
        self.r, self.variables, self.pick = r, variables, r.choice

    def statement(self):
        makers = [self.view, self.view, self.ufunc, self.ufunc, self.reduction, self.reduction]
        makers += [self.gather, self.joined, self.fresh]
        writes = [self.slice_write, self.slice_write, self.slice_write, self.mask_write]
        writes += [self.index_write, self.out_write, self.at_write, self.reduction_write]
        if self.r.random() < 0.5:
            return self.pick(writes)()
        return f"v{len(self.variables)} = {self.pick(makers)()}"

    def value(self, text):
        return eval(text, {"np": np}, self.variables)

    def shape(self, text):
        return np.shape(self.value(text))

    def name(self):
        names = list(self.variables)
        return self.pick([*names, *names[-2:], *names[:1]])

    def part(self):
        return self.name() if self.r.random() < 0.4 else self.view()

    def view(self):
        x = self.name()
        for _ in range(self.pick([1, 1, 2, 3])):
            x = self.viewed(x, self.shape(x))
        return x

    def viewed(self, x, shape):
        if self.r.random() < 0.55:
            return f"{x}[{self.basic_key(shape)}]"
        axes, size = range(len(shape)), math.prod(shape)
        factor = self.pick([n for n in range(1, 8) if size % n == 0])
        return self.pick(
            [
                f"{x}.T",
                f"{x}.transpose({self.r.sample(axes, len(axes))})",
                f"{x}.reshape({factor}, -1)",
                f"{x}.reshape(-1, {factor})",
                f"{x}.reshape(-1)",
                f"{x}.ravel()",
                f"np.flip({x})",
                f"np.squeeze({x})",
                f"{x}.{self.pick(['real', 'imag', 'copy()'])}",
            ]
        )

    def basic_key(self, shape):
        items = [self.basic_item(size) for size in shape]
        if self.r.random() < 0.1:
            items.insert(self.r.randint(0, len(items)), "None")
        return ", ".join([*items, "..."] if not items or self.r.random() < 0.2 else items)

    def basic_item(self, size):
        chance = self.r.random()
        if size and chance < 0.17:
            return str(self.r.randrange(-size, size))
        if size and chance < 0.2:
            return self.traced_index((), size)
        if chance < 0.5:
            return self.pick([":", ":", "1:", ":-1", "1:-1"])
        return self.stretch(size, self.r.randint(min(size, 1), size))

    def stretch(self, size, length):
        """A slice that takes `length` of `size` elements."""
        if not length:
            return "0:0"
        step = self.pick([s for s in (1, 1, 1, 2, 3) if s * (length - 1) < size])
        first = self.r.randrange(size - step * (length - 1))
        last = first + step * (length - 1)
        if self.r.random() < 0.2:
            return f"{last}:{first - 1 if first else ''}:{-step}"
        return f"{first}:{last + 1}:{step}"

    def fitted(self, shape):
        """A view of some variable that has this shape."""
        for _ in range(6):
            x = self.name() + self.pick(["", "", "", ".T"])
            own = self.shape(x)
            if len(own) < len(shape):
                continue
            kept = sorted(self.r.sample(range(len(own)), len(shape)))
            lengths = dict(zip(kept, shape, strict=True))
            if all(size >= lengths.get(n, 1) for n, size in enumerate(own)):
                items = [
                    self.stretch(size, lengths[n]) if n in kept else str(self.r.randrange(size))
                    for n, size in enumerate(own)
                ]
                return f"{x}[{', '.join(items)}]" if items else x
        flat = self.stretch(self.value(x).size, math.prod(shape))
        return f"{x}.reshape(-1)[{flat}].reshape({shape})"

    def operand(self, shape):
        """Something that broadcasts to `shape`."""
        chance = self.r.random()
        if chance < 0.15:
            return self.pick(["2", "3", "-1", "0", "2.0", "True", "np.float32(3)", "np.int8(-2)"])
        if chance < 0.35:
            shape = tuple(self.pick([n, n, 1]) for n in shape[self.r.randint(0, len(shape)) :])
        return self.fitted(shape)

    def expression(self, shape):
        x = self.operand(shape)
        for _ in range(self.pick([0, 0, 1, 1, 2])):
            x = f"({x} {self.pick('++-*')} {self.operand(shape)})"
        return x

    def mask(self, shape):
        if self.r.random() < 0.2:
            return f"(np.arange({math.prod(shape)}).reshape({shape}) % 3 != 1)"
        return f"({self.fitted(shape)}.real {self.pick(['>', '<', '!='])} {self.r.randint(-2, 3)})"

    def traced_index(self, shape, size):
        return f"{self.fitted(shape)}.real.astype(int) % {size}{self.pick(['', f' - {size}'])}"

    def advanced_key(self, shape):
        picks = tuple(self.r.randint(1, 4) for _ in range(self.pick([1, 1, 1, 2])))
        chosen = self.r.sample(range(len(shape)), self.pick([1, 1, 2]))

        def index(size):
            if self.r.random() < 0.5:
                return self.traced_index(picks, size)
            known = [self.r.randrange(-size, size) for _ in range(math.prod(picks))]
            return str(np.reshape(known, picks).tolist())

        items = (index(s) if n in chosen else self.basic_item(s) for n, s in enumerate(shape))
        return ", ".join(items) + ","

    def ufunc(self):
        shape = self.shape(x := self.part())
        return self.pick(
            [
                lambda: f"np.{self.pick(UNARY)}({x})",
                lambda: f"np.{self.pick(BINARY)}({x}, {self.expression(shape)})",
                lambda: f"{self.expression(shape)} {self.pick('+-*')} {x}",
                lambda: f"np.where({self.mask(shape)}, {x}, {self.expression(shape)})",
                lambda: f"{x}.astype('{self.pick(DTYPES)}')",
            ]
        )()

    def reduction(self):
        rank = len(self.shape(x := self.part()))
        axis = self.pick([None, *range(-rank, rank)])
        axes = tuple(self.r.sample(range(rank), self.r.randint(0, rank)))
        keep = f"keepdims={self.r.random() < 0.3}"
        return self.pick(
            [
                lambda: f"{x}.{self.pick(REDUCTIONS)}(axis={axis}, {keep})",
                lambda: f"np.{self.pick(REDUCTIONS)}({x}, axis={self.pick([axis, axes])}, {keep})",
                lambda: f"{x} - {x}.{self.pick(REDUCTIONS)}(axis={axis}, keepdims=True)",
                lambda: f"np.cumsum({x}, axis={axis})",
                lambda: f"np.{self.pick(['add', 'maximum'])}.accumulate({x}, axis={axis or 0})",
                lambda: f"{x}[{self.mask(self.shape(x))}].sum()",
                lambda: f"{x} @ {self.fitted((self.shape(x)[-1], self.r.randint(1, 3)))}",
            ]
        )()

    def gather(self):
        x = self.part()
        return f"{x}[{self.advanced_key(self.shape(x))}]"

    def joined(self):
        shape = self.shape(x := self.part())
        function, axis = self.pick(["concatenate", "stack"]), self.r.randrange(len(shape))
        return f"np.{function}([{x}, {self.fitted(shape)}], axis={axis})"

    def fresh(self):
        shape = self.shape(x := self.part())
        return self.pick([f"np.zeros({shape})", f"np.ones_like({x})", f"np.array({x})"])

    def assignment(self, place, shape):
        sign, new = self.pick(["=", "=", "=", "+=", "-=", "*="]), self.expression(shape)
        return f"{place} {sign} {self.apart(new, place) if sign == '=' else new}"

    def apart(self, new, place):
        """NumPy overlooks overlap between vectors of different strides, and reads what it wrote."""
        x, y = map(self.value, (new, place))
        is_risky = np.ndim(y) == 1 and np.may_share_memory(x, y) and x.strides != y.strides
        return f"{new}.copy()" if is_risky else new

    def slice_write(self):
        x = self.name() if self.r.random() < 0.7 else self.view()
        place = f"{x}[{self.basic_key(self.shape(x))}]"
        return self.assignment(place, self.shape(place))

    def mask_write(self):
        shape = self.shape(x := self.part())
        first = self.pick([0, 0, 0, 1])
        last = self.pick([len(shape), self.r.randint(first + 1, len(shape))])
        key = ":, " * first + self.mask(shape[first:last])
        if self.r.random() < 0.3:
            return f"{x}[{key}] {self.pick(['=', '+='])} {self.fitted(shape)}[{key}] * 2"
        return self.assignment(f"{x}[{key}]", shape[last:])

    def index_write(self):
        """Which write to a repeated position wins is left open, unless indices are in C order."""
        place = self.gather().replace("astype(int)", "astype(int, 'C')")
        return self.assignment(place, self.shape(place))

    def out_write(self):
        shape = self.shape(out := self.part())
        where = f", where={self.mask(shape)}" if self.r.random() < 0.3 else ""
        operands = f"{self.pick([out, self.operand(shape)])}, {self.operand(shape)}"
        return f"np.{self.pick(ARITHMETIC)}({operands}, out={out}{where})"

    def at_write(self):
        key = self.advanced_key(self.shape(x := self.part()))
        if not self.value(x).flags.writeable:
            raise ValueError("NumPy would write to it regardless")
        values = self.operand(shape := self.shape(f"{x}[{key}]"))
        if len(self.shape(values)) == 1:  # NumPy would read past its end, rather than broadcast it.
            values = f"np.broadcast_to({values}, {shape})"
        return f"np.{self.pick(ARITHMETIC)}.at({x}, np.s_[{key}], {values})"

    def reduction_write(self):
        shape = self.shape(found := self.reduction())
        return f"{self.fitted(shape)}[...] {self.pick(['=', '+='])} {found}"
