"""Random programs with nested loops, branches, early exits, handlers, slices, writes and effects.

Each is called several times, while the state outside it changes. Its results, its arguments, that
state and its output must be just what Python gives. Floats hold small whole numbers and halves, so
no order of summation changes a result.

Run `python -m tests.programs.random_loops FIRST COUNT` for more.
"""

import contextlib
import gc
import io
import itertools
import linecache
import os
import random
import re
import sys
import tempfile
import time
import types
import warnings
from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np

import nbx
from nbx.errors import UnsupportedError
from nbx.tracing.flow import paths
from nbx.tracing.frame import stepping
from nbx.tracing.slices import chunks

# A program starts with, and returns, only those that it uses.
VARIABLES = {
    "s": "{}",
    "t": "x[0]",
    "c": "0",
    "d": "k[0]",
    "u": "x.copy()",
    "v": "np.zeros(n)",
    "box": "types.SimpleNamespace(total=0.0, count=0)",
    "log": "[x[1]]",
}
RESULTS = {"box": "box.total, box.count", "log": "np.array(log) @ np.arange(len(log))"}
_LARGE_SHARE = 0.015


class World:
    """What a program finds outside itself."""

    def __init__(self, size):
        self.steps, self.level, self.gain = 0, 0.5, 1.0
        self.state, self.table = np.zeros(size), np.ones(size)
        self.history, self.totals, self.numbers = [], {"n": 0}, itertools.count()
        self.pair = [1.0, 2.0]

    def change(self, space, rng):
        size = len(self.table)
        self.table[rng.integers(size)] = rng.integers(-4, 5)
        self.steps, self.state = int(rng.integers(5)), rng.integers(-4, 5, size) / 1
        self.gain = float(rng.integers(3)) if rng.random() < 0.3 else self.gain
        self.history.append(None)
        space["CALLS"] += int(rng.integers(2))

    def described(self, space):
        names = "steps level state table history totals pair".split()
        return [*(getattr(self, name) for name in names), space["CALLS"], repr(self.numbers)]


class Program:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.size = self.random.choice([3, 5, 6, 9])
        shares = 0.2, 0.8, _LARGE_SHARE, 0.1, 0.4
        self.is_mapped, self.is_eager, self.is_large, self.has_log, self.has_world = (
            self.random.random() < share for share in shares
        )
        self.lines, self.indices, self.names = [], [], itertools.count()
        self.depth, self.loops, self.nesting = 1, 0, 0
        self.budget = self.random.randint(3, 7) if self.is_large else self.pick(2, 2, 2, 2, 3, 3)
        if self.has_world and not self.is_mapped and self.random.random() < 0.2:
            self.emit("c = next(w.numbers) % 3")
        self.loop()
        while self.budget > 0:
            self.statement()
        self.emit("return RESULT")
        self.text = self._completed("\n".join(self.lines))

    def _completed(self, body):
        used = [name for name in VARIABLES if re.search(rf"\b{name}\b", body)]
        head = ["def program(x, y, A, k):", "    global CALLS", "    n = len(x)"]
        head += [f"    {name} = {VARIABLES[name]}" for name in used]
        result = "".join(f"{RESULTS.get(name, name)}, " for name in used)
        start = self.pick("0", "0.0", "y[0]")
        return "\n".join([*head, body.replace("RESULT", f"({result}n,)")]).replace("{}", start)

    def __str__(self):
        return self.text

    def space(self):
        """New globals, with the function among them."""
        space = {
            "np": np,
            "types": types,
            "itertools": itertools,
            "w": World(self.size),
            "CALLS": 0,
        }
        name = f"<seed {self.seed}>"
        linecache.cache[name] = 0, None, self.text.splitlines(True), name
        exec(compile(self.text, name, "exec"), space)
        return space

    def arguments(self, trial):
        rng, n = np.random.default_rng([self.seed, trial]), self.size
        rows = (3,) if self.is_mapped else ()
        floats = (rng.integers(-4, 5, (*rows, *shape)) / 1 for shape in ((n,), (n,), (n, n)))
        return [*floats, rng.integers(0, n, (*rows, n))]

    def pick(self, *options):
        return self.random.choice(options)

    def one_of(self, *templates):
        """Fills each `{method}` of one template with a new expression. Deep ones are simple."""
        if self.nesting >= (4 if self.is_large else 2):
            fewest = min(x.count("{") for x in templates)
            templates = [x for x in templates if x.count("{") == fewest]
        self.nesting += 1
        found = self.pick(*templates).format_map(self)
        self.nesting -= 1
        return found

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
        outside = ["w.table", "w.state"] if self.has_world and not self.is_mapped else []
        return self.one_of("x", "y", "u", "v", "A[{index}]", "A[:, {index}]", *outside)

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
            *(("w.gain", "w.level", "w.table[-1]") if self.has_world else ()),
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
        for _ in range(self.random.randint(1, 3 if self.is_large else max(self.budget // 2, 1))):
            self.statement()
        self.depth -= 1

    def statement(self):
        self.budget -= 1
        compound = [self.branch, self.branch, self.branch, self.leave, self.leave, self.attempt]
        compound += [self.loop] * 3 if self.loops < 3 else []
        simple = [self.simple] * 4 + ([self.effect] * 3 if self.has_world else [])
        self.pick(*simple, *(compound if self.budget > 0 and self.depth < 5 else ()))()

    def effect(self):
        """Under `vmap`, any other would have Python run the loop."""
        shown = 'print({index}, f"{{{element}:.1f}}")', "print(s)", "w.history.append({element})"
        stores = (
            *("w.steps += 1", "w.level = {value}", "CALLS += {index}", 'w.totals["n"] += 1'),
            *("w.state = (w.state + {vector}) % 5", "w.steps = (w.steps + c) % 7"),
            # Done twice, these leave a container as the call found it.
            *("w.pair.reverse()", 'w.totals["n"] = 1 - w.totals["n"]'),
        )
        self.emit(self.one_of(*shown, *(() if self.is_mapped else stores)))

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
            *(
                ["log.append({element})"] * 6
                if self.has_log and self.depth == 2 == self.loops + 1
                else ()
            ),
        )
        self.emit(line)

    def branch(self):
        self.block(self.one_of("if {test}:"))
        if self.random.random() < 0.1:
            self.block(self.one_of("elif {test}:"))
        if self.random.random() < 0.4:
            self.block("else:")

    def attempt(self):
        risky = self.one_of("t = {vector}[{index} + int({element})]")
        if self.is_large:
            self.block("try:", risky)
        else:
            self.emit("try:")
            self.emit(f"    {risky}")
        self.block(self.pick("except IndexError:", "except (IndexError, AssertionError):"))

    def leave(self):
        ways = [] if self.has_log else ["return RESULT"]
        ways += ["break", "continue"] * 2 if self.loops and not self.has_log else []
        if self.is_large:
            self.block(self.one_of("if {test}:"))
        else:
            self.emit(self.one_of("if {test}:"))
        self.emit("    " + self.pick(*ways or ["pass"]))
        self.budget = max(self.budget - 1, 0)
        self.simple()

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
        if self.has_log and not self.loops:
            head, first = f"for {i} in range(n):", []  # The list's length must be known.
        if head.startswith("while"):
            self.emit(f"{i} = 0")
        self.indices.append(i)
        self.loops += 1
        self.block(head, *first)
        self.loops -= 1
        self.indices.pop()
        if self.random.random() < 0.08 and "True" not in head:
            self.block("else:")


@contextmanager
def eager():
    """Even short loops are rolled, and short slices taken in chunks."""
    with (
        mock.patch.multiple(stepping, _SMALL=0, _FUSED=0, _CONSTANT=0),
        mock.patch.multiple(chunks, _CHUNK=2, _SHORT=3),
    ):
        yield


def exactly(x):
    """With its type, so that 0, 0.0 and NumPy's zero all differ."""
    if isinstance(x, list | tuple | dict):
        return [exactly(y) for y in (x.items() if isinstance(x, dict) else x)]
    return type(x), getattr(x, "dtype", None), np.asarray(x).tolist()


def mapped(function):
    """The dtype of a stack would follow the data, where nbx's cannot."""

    def element(*args):
        return tuple(x * np.float64(1) for x in function(*args))

    return element


def looped(function):
    return lambda *args: tuple(map(np.stack, zip(*map(function, *args), strict=True)))


def outcome(function, args, space):
    """What a call gives and leaves. After an error, arrays are not compared."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            results = function(*args)
        except (AssertionError, IndexError) as error:
            kind = AssertionError if isinstance(error, AssertionError) else IndexError
            state = [x for x in space["w"].described(space) if not isinstance(x, np.ndarray)]
            return kind, exactly(state), output.getvalue()
    arrays = [x for x in (*args, *results, space["w"].state) if isinstance(x, np.ndarray)]
    sharing = [np.shares_memory(x, y) for x, y in itertools.combinations(arrays, 2)]
    return exactly([results, args, space["w"].described(space)]), output.getvalue(), sharing


def difference(got, want):
    if isinstance(got, list | tuple) and type(got) is type(want) and len(got) == len(want):
        return next(
            f"[{n}]{difference(*x)}"
            for n, x in enumerate(zip(got, want, strict=True))
            if x[0] != x[1]
        )
    return f" as {got!r}, and not {want!r}"


def check(program, target="cpu", trials=3):
    """Gives False unless nbx compiles it all. It may refuse only with its own error."""
    ours, theirs = program.space(), program.space()
    function, reference = ours["program"], theirs["program"]
    if program.is_mapped:
        function, reference = nbx.vmap(mapped(function)), looped(mapped(reference))
    compiled = nbx.jit(function, target=target)
    for trial in range(trials):
        want = outcome(reference, program.arguments(trial), theirs)
        try:
            with (
                eager() if program.is_eager else nullcontext(),
                mock.patch.object(paths, "MOST_PATHS", 16),
            ):
                got = outcome(compiled, program.arguments(trial), ours)
        except (UnsupportedError, nbx.errors.ShapeError):
            return False
        if program.is_mapped and isinstance(want[0], type):
            got, want = (
                isinstance(x[0], type) for x in (got, want)
            )  # Any element's may be raised.
        assert got == want, f"call {trial} gave {difference(got, want)}"
        if isinstance(got, bool) or isinstance(got[0], type):
            ours["w"].state, ours["w"].table[:] = theirs["w"].state.copy(), theirs["w"].table
        for space in (ours, theirs):
            space["w"].change(space, np.random.default_rng([program.seed, trial, 1]))
    return not compiled._history.fallbacks


def main(first, count):
    """Unless told otherwise, it has LLVM optimise nothing, and keeps none of the code."""
    os.environ.setdefault("NUMBA_OPT", "0")
    warnings.simplefilter("ignore")
    gc.set_threshold(100_000)
    passed, refused, failed, start = set(), [], [], time.process_time()
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("NBX_CACHE_DIR", cache)
        for done, seed in enumerate(range(first, first + count), 1):
            if (text := str(program := Program(seed))) not in passed:
                try:
                    passed.add(text) if check(program) else refused.append(seed)
                except Exception as error:
                    failed.append(seed)
                    print(f"seed {seed} FAILED: {str(error)[:2000] or repr(error)}", flush=True)
            linecache.cache.pop(f"<seed {seed}>", None)
            if done % 100 == 0:
                mean = (time.process_time() - start) / done
                print(f"{len(passed)} distinct programs passed, at {mean:.3f} s a seed", flush=True)
    print(f"{len(passed)} distinct programs passed; not all compiled {refused}; failed {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
