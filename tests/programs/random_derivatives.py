"""Random smooth programs with loops, branches and writes, differentiated in both modes.

Run `python -m tests.programs.random_derivatives FIRST COUNT [TARGET]` for more seeds.
"""

import linecache
import random
import sys
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

import nbx
from nbx.passes.autodiff import budget, loop_rules
from nbx.tracing.frame import stepping
from tests.differences import check_derivatives

N = 7


class Program:
    """Integers decide every test, so that a finite difference meets no jump."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.lines, self.counters, self.depth = [], [], 1
        self.loop(self.pick(1, 1, 2))

    def __str__(self):
        head = ["def program(x, A, w, k):", "    x, A, s, t = x.copy(), A.copy(), x[0], w[1]"]
        return "\n".join([*head, *self.lines, "    return x, A, s + t"])

    def function(self):
        space, name = {"np": np}, f"<program {self.seed}>"
        linecache.cache[name] = 0, None, str(self).splitlines(True), name
        exec(compile(str(self), name, "exec"), space)
        return space["program"]

    def arguments(self, *batch):
        rng = np.random.default_rng(self.seed)
        x, a, w = (rng.uniform(-1, 1, x) for x in [(*batch, 3 * N), (*batch, N, N), 3 * N])
        return x, a, w, rng.integers(0, N, (*batch, N))

    def pick(self, *options):
        return self.random.choice(options)

    def one_of(self, *templates):
        return self.pick(*templates).format_map(self)

    def __getitem__(self, name):
        return getattr(self, name)()

    def i(self):
        return self.pick(*self.counters, self.counters[-1])

    def near(self):
        return self.one_of("{i}", "{i}", "{i} - 1", "2", "k[{i}]")

    def far(self):
        return self.one_of("{near}", "{near}", "2 * {i} + 1", "{i} + {i}")

    def element(self):
        return self.one_of("x[{far}]", "x[::-1][{far}]", "A[{near}, {near}]", "A[{near}][{near}]")

    def given(self):
        return self.one_of("{element}", "{element}", "w[{far}]", "w[{far}]", "s", "t")

    def value(self):
        i = self.i()
        return self.one_of(
            *("np.sin({given})", "{given} * np.cos({given})", "0.3 * ({given} - {given})"),
            *(f"np.sin(A[{i}, :{i}] @ w[:{i}])", f"np.sin(w[{i} : {i} + 3] * x[:3]).mean()"),
            f"np.sin(A[:, {{near}}] @ x[:{N}])",
        )

    def test(self):
        return self.one_of("k[{i}] > 2", "k[{i}] % 2", "{i} > 1", "k[{i}] != {i}")

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def statement(self):
        if self.random.random() < 0.4 / self.depth:
            for head in ["if {test}:", "else:"][: self.pick(1, 1, 2)]:
                self.emit(self.one_of(head))
                self.depth += 1
                self.statement()
                self.depth -= 1
            return
        line = self.one_of(
            *("{element} = {value}", "{element} += 0.2 * {value}", "{element} *= np.cos({given})"),
            *("{element} = {value}", "s += 0.2 * {value}", "t = {value}", "s = s * np.cos(t)"),
            *("A[{near}, 1:] = np.sin(A[{near}, :-1])", "x[1:] = np.sin(x[:-1]) * w[1:]"),
            *("A[{near}, {i}:] *= np.cos({given})", "x[k] = np.sin(A[{near}])"),
            f"x[:{N}] = 0.5 * np.sin(A @ x[:{N}])",
        )
        self.emit(line)

    def loop(self, depth):
        i, outer = f"i{len(self.lines)}", self.counters[-1] if self.counters else "k[0]"
        kind = self.pick("for", "for", "break", "while")
        if kind == "while":
            self.emit(f"{i} = 0")
            self.emit(f"while {i} < k[{outer}] + 2 and {i} < {N - 1}:")
        else:
            span = self.pick(f"{N}", f"{N}", f"{N - 1}, 0, -1", outer, f"{outer}, {N}")
            self.emit(f"for {i} in range({span}):")
        self.counters.append(i)
        self.depth += 1
        if depth == 1 or self.pick(True, False):
            self.statement()
        if kind == "break":
            self.emit(f"if k[{i}] == {self.pick(1, 3, 5)}: break")
        if depth > 1:
            self.loop(depth - 1)
        if self.pick(True, False):
            self.statement()
        if kind == "while":
            self.emit(f"{i} += 1")
        self.depth -= 1
        self.counters.pop()


@contextmanager
def memory(nbytes):
    """Every loop is rolled, and reverse mode has so many bytes, or else its usual budget."""
    settings = [(stepping, {"_SMALL": 0, "_FUSED": 0}), (loop_rules, {"_TINY": 8})]
    if nbytes is not None:
        small = {"_BUDGET": nbytes, "_UNUSED": 0, "_FEWEST_SLOTS": 2, "_WIDTH": 2, "_STATES": 0}
        settings.append((budget, small))
    with ExitStack() as stack:
        for module, values in settings:
            stack.enter_context(mock.patch.multiple(module, **values))
        yield


def check(program, target="cpu"):
    """One in three is mapped, with `w` shared, and one in two has little memory."""
    function = program.function()

    def in_turn(x, a, w, k):
        rows = [function(x[n], a[n], w, k[n]) for n in range(len(x))]
        return tuple(map(np.stack, zip(*rows, strict=True)))

    with memory(256 if program.seed % 2 else None):
        if program.seed % 3:
            check_derivatives(function, *program.arguments(), target=target, tolerance=1e-6)
        else:
            mapped, args = nbx.vmap(function, (0, 0, None, 0)), program.arguments(5)
            check_derivatives(mapped, *args, target=target, reference=in_turn, tolerance=1e-6)


def main(first, count, target="cpu"):
    failed = []
    for seed in range(int(first), int(first) + int(count)):
        try:
            check(Program(seed), target)
        except Exception as error:
            failed.append(seed)
            print(f"seed {seed}: {error!r:.200}", flush=True)
    print(f"{int(count) - len(failed)} passed; failed {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
