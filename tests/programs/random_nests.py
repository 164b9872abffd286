"""Random loop nests with strided, shifted, indirect and aliased accesses, and with reductions.

Many are independent, or nearly so. Floats hold small whole numbers, so the comparison with Python
is exact. Run `python -m tests.programs.random_nests FIRST COUNT [TARGET]` for more seeds.
"""

import linecache
import random
import sys
from contextlib import ExitStack
from unittest import mock

import numpy as np

import nbx
from nbx.compiler.loops import distribution, optimiser, reshaping, vectorising
from nbx.targets.cpu import target as cpu
from nbx.tracing.frame import stepping

N = 20


class Nest:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.lines, self.counters, self.depth = [], [], 1
        self.loop(self.pick(1, 1, 2, 2, 2, 3))

    def __str__(self):
        head = ["def nest(x, y, A, B, k):", "    z = " + ["x[::-1]", "x[1:]", "y"][self.seed % 3]]
        head.append("    s, t, best, place, seen = 0.0, x[0], y[1], -1, False")
        tail = "    return s, t, best, place, seen, w"
        return "\n".join([*head, "    w = x[:2].copy()", *self.lines, tail])

    def function(self):
        space, name = {"np": np}, f"<nest {self.seed}>"
        linecache.cache[name] = 0, None, str(self).splitlines(True), name
        exec(compile(str(self), name, "exec"), space)
        return space["nest"]

    def arguments(self, trial):
        rng = np.random.default_rng([self.seed, trial])
        shapes = [2 * N + 4, 2 * N + 4, (N + 2, N + 2), (N + 2, N + 2)]
        return [*(rng.integers(-4, 5, shape) / 1 for shape in shapes), rng.integers(-2, N, N + 2)]

    def pick(self, *options):
        return self.random.choice(options)

    def one_of(self, *templates):
        return self.pick(*templates).format_map(self)

    def __getitem__(self, name):
        return getattr(self, name)()

    def i(self):
        return self.pick(*self.counters, self.counters[-1])

    def near(self):
        return self.one_of(*["{i}"] * 6, "{i} + 1", "{i} - 1", "3", "k[{i}]", f"({{i}} + 1) % {N}")

    def far(self):
        return self.one_of(
            *["{near}"] * 5,
            *("2 * {i}", "2 * {i} + 1", "{i} + {i}", f"{{i}} + {N}", f"{N} - {{i}}", "{i} // 2"),
        )

    def own(self):
        """Often just the place of this step."""
        first, last = self.counters[0], self.counters[-1]
        return self.one_of(f"y[{first}]", f"A[{first}, {last}]", f"A[{last}, {first}]", "{element}")

    def element(self):
        return self.one_of("x[{far}]", "y[{far}]", "z[{far}]", "A[{near}, {near}]")

    def given(self):
        return self.one_of(*["B[{near}, {near}]"] * 3, "x[{far}]", "{own}", "{i}")

    def value(self):
        return self.one_of(
            *("{given}", "{given} * {given} % 5", "({given} - {given}) % 7", "B[{i}, :{i}].sum()"),
            "B[{i}, {i}] * B[{i}, {i}]",
        )

    def test(self):
        return self.one_of("{given} > 0", "{given} > 0", "{i} > 0", "{i} == 0", "{i} < {i} + 3")

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def statement(self):
        if self.random.random() < 0.25:
            self.emit(self.one_of("if {test}:"))
            self.depth += 1
            for _ in range(self.pick(1, 1, 2)):
                self.statement()
            self.depth -= 1
            return
        indent = "\n" + "    " * self.depth
        line = self.one_of(
            *["{own} = {value}", "{own} += {value}"] * 4,
            *("s += {value}", "s -= {value}", "t = {value}", "t = (t + {given}) % 5"),
            *("seen = seen or {test}", "best = max(best, {given})", "A[{i}, 1:] = B[{i}, :-1]"),
            f"e = {{given}}{indent}if e < best: best, place = e, {{i}}",
            f"e = {{given}}{indent}if e > best: best, seen = e, True",
            f"e = {{given}}{indent}if {{test}} and e < best: best, place = e, {{i}}",
            f"e = {{given}}{indent}if not ({{test}} or e <= best): best = e",
            f"w[0] = {{given}}{indent}w[1] = {{given}}{indent}s += w.sum()",
            *("w[1] = {given}", "w[0] = w[1]", "{own} = w[0]"),
            *("place = max(place, k[{i}])", "x[{i}] = (x[{i}] + x[{i} + 1]) % 5"),
            *("A[{i}] = A[{near}] - 1", "A[{i}, 1:] = A[{near}, :-1]", "A[{i}] = -A[:, {i}]"),
            *("A[{i}, {i}:] += 1", "y[k[{i}]] += {value}", "y[{far}] = x[{i} + 5 * k[{i}]]"),
        )
        self.emit(line)

    def loop(self, depth):
        i, j = f"i{len(self.lines)}", f"j{len(self.lines)}"
        outer = self.counters[-1] if self.counters else "k[0] % 4"
        span = self.pick(
            *[f"{N}", f"1, {N}"] * 3,
            *(f"{N} - 1, -1, -1", f"0, {N}, 2", "5", outer, f"{outer} + 1, {N}"),
        )
        is_pair = depth > 1 and self.random.random() < 0.15
        self.emit(
            f"for {i}, {j} in np.ndindex({N}, 6):" if is_pair else f"for {i} in range({span}):"
        )
        names = [i, j] if is_pair else [i]
        self.counters += names
        self.depth += 1
        for _ in range(self.pick(0, 0, 1) if depth > len(names) else self.pick(1, 1, 2, 3)):
            self.statement()
        if depth > len(names):
            self.loop(depth - len(names))
            for _ in range(self.pick(0, 0, 1)):
                self.statement()
        self.depth -= 1
        del self.counters[-len(names) :]


def eager(seed):
    """Small loops are treated as large ones are, in one way or another."""
    settings = [
        (stepping, {"_SMALL": 0, "_FUSED": 0}),
        (
            optimiser,
            {"_WORTH_SHARING": 0, "_SHORT_STRIP": 4, "_LONG_STRIP": 4, "_SPARSE_STRIP": seed % 2},
        ),
        (optimiser, {"_SHORT_SEARCH": 100 * (seed % 3)}),
        (distribution, {"_STRIP": 3, "_WORTHWHILE": -2}),
        (cpu, {"_WORK_TO_WAKE": 0, "_WORK_PER_THREAD": 1}),
        (reshaping, {"_FEWEST_STEPS": 8}),
        (vectorising, {"_SMALL": 0, "_TEMPORARIES": 0} if seed % 4 == 0 else {"_FEWEST_LANES": 4}),
    ]
    return [mock.patch.multiple(module, **values) for module, values in settings]


def outcome(function, args):
    try:
        return [np.asarray(x, float) for x in (*function(*args), *args)]
    except IndexError:
        return None


def check(nest, target="cpu"):
    function = nest.function()
    compiled = nbx.jit(function, target=target)
    with ExitStack() as stack:
        for patch in eager(nest.seed):
            stack.enter_context(patch)
        for trial in range(2):
            want, given = outcome(function, nest.arguments(trial)), nest.arguments(trial)
            got = outcome(compiled, given)
            assert (got is None) == (want is None)
            for x, y in zip(got or given, want or nest.arguments(trial), strict=True):
                np.testing.assert_array_equal(x, y, strict=True)


def main(first, count, target="cpu"):
    failed = []
    for seed in range(int(first), int(first) + int(count)):
        try:
            check(Nest(seed), target)
        except Exception as error:
            failed.append(seed)
            print(f"seed {seed}: {error!r:.200}", flush=True)
    print(f"{int(count) - len(failed)} passed; failed {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
