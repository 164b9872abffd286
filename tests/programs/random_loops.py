"""Random programs with nested loops, branches, early exits, handlers, slices and writes.

Floats hold small whole numbers and halves, so no order of summation changes a result, and the
comparison with Python is exact. Run `python -m tests.programs.random_loops FIRST COUNT` for more.
"""

import itertools
import linecache
import random
import sys
import types
from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np

import nbx
from nbx.errors import UnsupportedError
from nbx.tracing.flow import paths
from nbx.tracing.frame import stepping
from nbx.tracing.slices import chunks

HEAD = """
def program(x, y, A, k):
    n = len(x)
    s, t, c, d = {}, x[0], 0, k[0]
    u, v = x.copy(), np.zeros(n)
    box = types.SimpleNamespace(total=0.0, count=0)
    log = [x[1]]
"""
RESULT = "s, t, c, d, u, v, box.total, box.count"


class Program:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.size = self.random.choice([3, 5, 6, 9])
        self.is_mapped, self.is_eager = (self.random.random() < p for p in (0.25, 0.8))
        self.lines = HEAD.format(self.pick("0", "0.0", "y[0]")).strip().splitlines()
        self.indices, self.depth, self.loops, self.names = [], 1, 0, itertools.count()
        self.budget = self.random.randint(3, 9)
        self.has_log = self.random.random() < 0.15
        self.loop()
        while self.budget > 0:
            self.statement()
        self.emit(
            f"return {RESULT}" + (", np.array(log) @ np.arange(len(log))" if self.has_log else "")
        )

    def __str__(self):
        return "\n".join(self.lines)

    def function(self):
        space, name = {"np": np, "types": types, "itertools": itertools}, f"<seed {self.seed}>"
        linecache.cache[name] = 0, None, str(self).splitlines(True), name
        exec(compile(str(self), name, "exec"), space)
        return space["program"]

    def arguments(self, trial):
        rng, n = np.random.default_rng([self.seed, trial]), self.size
        rows = (3,) if self.is_mapped else ()
        floats = (rng.integers(-4, 5, (*rows, *shape)) / 1 for shape in ((n,), (n,), (n, n)))
        return [*floats, rng.integers(0, n, (*rows, n))]

    def pick(self, *options):
        return self.random.choice(options)

    def one_of(self, *templates):
        """Fills each `{method}` of one template with a new expression."""
        return self.pick(*templates).format_map(self)

    def __getitem__(self, name):
        return getattr(self, name)()

    # Expressions

    def index(self):
        if self.indices and self.random.random() < 0.7:
            return self.pick(*self.indices) + self.pick("", "", "", " - 1", " // 2")
        return self.one_of("0", "-1", "1", "c % n", "d % n", "k[{index}]", "{index}")

    def bound(self):
        return self.one_of("{index}", "{index}", "{index} + 1", "{index} + 2", "n - 1")

    def span(self):
        return self.one_of(":{bound}", "{bound}:", "{bound}:{bound}", "{bound}::2", "{bound}::-1")

    def vector(self):
        return self.one_of("x", "y", "u", "v", "A[{index}]", "A[:, {index}]")

    def integer(self):
        return self.one_of("{index}", "c", "d", "2", "box.count", "int({element})", "({test})")

    def element(self):
        return self.one_of("{vector}[{index}]", "A[{index}, {index}]")

    def real(self):
        span = self.span()
        return self.one_of(
            *["{element}"] * 4,
            *("s", "t", "0.5", "box.total", "{real} + {real}", "{real} - {index}"),
            *("2 * {element}", "abs({real})", "max({element}, {element})"),
            "({real} if {test} else {real})",
            f"{{vector}}[{span}].sum()",
            f"{{vector}}[{span}] @ {{vector}}[{span}]",
            "sum(e for e in {vector} if e > 0)",
        )

    def test(self):
        return self.one_of(
            *["{element} > {real}", "{element} < 1"] * 2,
            *("{index} % 2 == 0", "c < 3", "{test} and {test}", "{test} or {test}", "not {test}"),
            *("-2 < {element} <= 2", "any(e > 3 for e in {vector})", "{index} in (0, 2)"),
        )

    def value(self):
        """It stays small, however often it feeds on itself."""
        return self.one_of("({real}) % 7 - 3", "{element}")

    # Statements

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def block(self, head, *first):
        self.emit(head)
        self.depth += 1
        for line in first:
            self.emit(line)
        for _ in range(self.random.randint(1, 3)):
            self.statement()
        self.depth -= 1

    def statement(self):
        self.budget -= 1
        compound = [self.loop] * 2 * (self.loops < 3) + [
            self.branch,
            self.branch,
            self.leave,
            self.attempt,
        ]
        self.pick(*[self.simple] * 5, *(compound if self.budget > 0 and self.depth < 5 else ()))()

    def simple(self):
        span = self.span()
        line = self.one_of(
            *("s += {value}", "s = {value}", "t = {value}", "s, t = t, s", "c += 1"),
            *("c = (c + int({integer})) % 11", "d = k[{index}]", "d = {index}"),
            *("box.total += {value}", "box.count += 1", "{element} = {value}"),
            *("{element} = {value}", "{element} += 1", "u, v = v, u", "x, y = y, x"),
            *("u = (u + {vector}) % 5", "v = {vector}.copy()", "v = {vector}", "u -= 1"),
            f"{{vector}}[{span}] = {{value}}",
            f"{{vector}}[{span}] = {{vector}}[{span}] % 3",
            f"{{vector}}[{span}] -= np.sign({{vector}}[{span}])",
            f"A[{span}, {{span}}] += 1",
            "v = np.array([e + {element} for e in {vector}]) % 4",
            "assert {element} != 4 or {element} != 3",
            "t = x[{index} + int({element} > 3)]",
            *["log.append({element})"] * 6 * self.has_log,
        )
        self.emit(line)

    def branch(self):
        self.block(self.one_of("if {test}:"))
        if self.random.random() < 0.2:
            self.block(self.one_of("elif {test}:"))
        if self.random.random() < 0.4:
            self.block("else:")

    def attempt(self):
        self.block("try:", self.one_of("t = {vector}[{index} + int({element})]"))
        self.block(self.pick("except IndexError:", "except (IndexError, AssertionError):"))

    def leave(self):
        ways = [f"return {RESULT}"] * (not self.has_log) + ["break", "continue"] * 2 * bool(
            self.loops
        )
        self.block(self.one_of("if {test}:"))
        self.emit("    " + self.pick(*ways or ["pass"]))

    def loop(self):
        i, j = (f"i{next(self.names)}" for _ in range(2))
        head, *first = self.one_of(
            *[f"for {i} in range(n):"] * 3,
            f"for {i} in range({{bound}} % n):",
            f"for {i} in range({{index}}, n):",
            f"for {i} in range(n - 1, {{index}}, -1):",
            f"for {i} in reversed(range(1, n, 2)):",
            f"for {i}, t in enumerate({{vector}}):",
            f"for {i}, t in zip(k, {{vector}}[1:]):",
            f"for {i} in k[{{span}}]:",
            f"for {i}, {j} in np.ndindex(n, 2):",
            f"for {j}, {i} in itertools.product(range(2), range(n)):",
            f"while {i} < n - 1 and ({{test}}):;{i} += 1",
            f"while {i} < {{bound}} % n:;{i} += 1",
            f"while True:;{i} += 1;if {i} >= n - 1 or {{test}}: break",
        ).split(";")
        if head.startswith("while"):
            self.emit(f"{i} = 0")
        self.indices.append(i)
        self.loops += 1
        self.block(head, *first)
        self.loops -= 1
        self.indices.pop()
        if self.random.random() < 0.15 and "True" not in head:
            self.block("else:")


@contextmanager
def eager():
    """Even short loops are rolled, and short slices taken in chunks."""
    with (
        mock.patch.multiple(stepping, _SMALL=0, _FUSED=0, _CONSTANT=0),
        mock.patch.multiple(chunks, _CHUNK=2, _SHORT=3),
    ):
        yield


def outcome(function, args):
    """The results and the arguments as floats, or else the kind of error."""
    try:
        return [np.asarray(x, float) for x in (*function(*args), *args)]
    except (AssertionError, IndexError) as error:
        return AssertionError if isinstance(error, AssertionError) else IndexError


def check(program, target="cpu", trials=3):
    """Gives False if nbx refuses the program, which it may do only with its own error."""
    function = program.function()
    compiled = nbx.jit(nbx.vmap(function) if program.is_mapped else function, target=target)
    for trial in range(trials):
        args = program.arguments(trial)
        rows = zip(*args, strict=True) if program.is_mapped else [args]
        wants = [outcome(function, row) for row in rows]
        try:
            with (
                eager() if program.is_eager else nullcontext(),
                mock.patch.object(paths, "MOST_PATHS", 16),
            ):
                got = outcome(compiled, program.arguments(trial))
        except (UnsupportedError, nbx.errors.ShapeError):
            return False
        if errors := [want for want in wants if type(want) is not list]:
            assert type(got) is not list and got in errors, (got, errors)
            continue
        assert type(got) is list, got
        want = map(np.stack, zip(*wants, strict=True)) if program.is_mapped else wants[0]
        for x, y in zip(got, want, strict=True):
            np.testing.assert_array_equal(x, y, strict=True)
    return True


def main(first, count):
    passed, refused, failed = set(), [], []
    for seed in range(first, first + count):
        program = Program(seed)
        try:
            passed.add(str(program)) if check(program) else refused.append(seed)
        except Exception as error:
            failed.append(seed)
            print(f"seed {seed}: {error!r}", flush=True)
    print(f"{len(passed)} distinct programs passed; refused {refused}; failed {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
