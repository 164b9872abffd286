"""Random programs of nested branches, loops and maps, beside the same code run by Python.

They work on integers, so that results are exact. `a` is a scalar and `v` an array, both passed from
function to function. `w` is written in place from anywhere. `s` and `u` are shared by all elements.
"""

import textwrap

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

import nbx
from tests import plain
from tests.support import assert_same, rngs

pytestmark = pytest.mark.slow_on("rocm-sim")

SCALARS = ["a", "a + i", "s", "i", "v[0]", "w[-1]", "v.sum()", "u[a % n]", "(v * w).max()", "b"]
TESTS = ["{x} % 2 == 0", "{x} % 3 > 0", "{x} > {y}", "{x} % 2 and not {y} % 3", "(v > w).any()"]
SIMPLE = [
    "a = a * 3 + {x}",
    "a = s + {k}",
    "a = max(a, np.int64({x})) % 101",
    "v = v[::-1] + {x}",
    "v = np.cumsum(v) % 97",
    "v = u * {k}",
    "v = v * (np.arange(n) ** 2 % {k}) + w",
    "v[{x} % n] = {y}",
    "v[1:] += v[:-1]",
    "v += {x}",
    "w[{x} % n] += {y}",
    "w[:2] = v[1:3]",
    "w[...] = w[::-1] - v",
    "j = {x} % (n - 1)\nw[j : j + 2] = {y}",
    "v[:3] = (np.arange(9).reshape(3, 3) * {k}) @ w[:3]",
]
RISKY = [
    "a = a + u[{x} % 16 // 15 * n]",
    "if {x} % 16 == {k}:\n    raise KeyError",
    "assert {x} % 16 != {k}",
    "j = {x} % (2 * n)\na = flow.cond(j < n, lambda: w[j], lambda: a)",
    # It would never end for an odd number.
    "if a % 2 == 0:\n    a = flow.while_loop(lambda t: t % 8 > 0, lambda t: t + 2, a)",
    "if {test}:\n    return a + 1, v",
]
# In these, `{f}` and `{g}` name functions of (a, v, i), and `{block}` is more statements.
NESTED = [
    "if {test}:\n{block}",
    "if {test}:\n{block}\nelse:\n{other}",
    "a, v = flow.cond({test}, {f}, {g}, a, v, i)",
    "a, v = flow.cond({test}, {f}, lambda a, v, i: (a, v), a, v, i)",
    "a, v = flow.switch({x} % 5 - 1, [{f}, {g}, {f}], a, v, i)",
    "a, v = flow.fori_loop(1, {k} % 4, lambda i, t: {f}(*t, i), (a, v))",
    "a, v = flow.fori_loop({x} % 2, {y} % 4, lambda i, t: {f}(*t, i), (a, v))",
    "_, a, v = flow.while_loop(lambda t: t[0] < 3 and t[1] % 5 > 0,"
    " lambda t: (t[0] + 1, *{f}(t[1], t[2], t[0])), (0, a, v))",
    "(a, v), ys = flow.scan(lambda t, x: (t := {f}(*t, x), t[1] + t[0]), (a, v), w[:3].copy(),"
    " reverse={k} > 4)\nv = v + ys[0] - ys[2] * 2",
    "(a, v, j), ys = flow.scan(lambda t, _: ((*{f}(*t), t[2] * 2 + 1), t[2]), (a, v, s), None, 2)"
    "\na = a + j + ys[1]",
    "ws = np.stack([w, v, u])"
    "\nxs, vs = flow.vmap(lambda w, x: {own}(a + x, v + 1, i, w))(ws, u[:3])"
    "\na, v = xs.sum(), vs[0] - vs[2] + ws[1]",
]


def indented(text):
    return textwrap.indent(text, "    ")


@st.composite
def statements(draw, depth, names):
    lines = []
    for _ in range(draw(st.integers(1, 2))):
        choices = draw(st.sampled_from([SIMPLE, SIMPLE, RISKY, *[NESTED] * 3 * depth]))
        template = draw(st.sampled_from(choices))
        fields = {name: f"({draw(st.sampled_from(SCALARS))})" for name in "xy"}
        fields |= {"k": draw(st.integers(2, 7))}
        fields |= {"test": draw(st.sampled_from(TESTS)).format(**fields)}
        for field in ("block", "other", "f", "g", "own"):
            if f"{{{field}}}" not in template:
                continue
            fields[field] = body = indented(draw(statements(depth - 1, names)))
            if field not in ("block", "other"):
                fields[field] = name = f"f{next(names)}"
                more = ", w" * (field == "own")
                lines.append(f"def {name}(a, v, i{more}):\n{body}\n    return a, v")
        lines.append(template.format(**fields))
    return "\n".join(lines)


@st.composite
def programs(draw):
    body = draw(statements(draw(st.integers(2, 3)), iter(range(1000))))
    body = f"n, i, a, v = len(u), 1, b, v.copy()\n{body}\nreturn a, v"
    return f"def program(flow, b, v, w, s, u):\n{indented(body)}"


def by_python(program, b, v, w, s, u):
    """For each element its results and its `w`, or the class of its error."""
    found = {}
    for at in np.ndindex(b.shape):
        try:
            with np.errstate(over="ignore"):
                found[at] = *program(plain, b[at], v[at[:1]], own := w[at].copy(), s, u), own
        except (IndexError, KeyError, AssertionError) as error:
            found[at] = type(error)
    return found


@settings(max_examples=settings().max_examples // 3)
@given(programs(), st.sampled_from([3, 3, 20, 300, 70_000]), st.integers(0, 2), rngs)
def test_random_programs(target, source, size, maps, rng):
    note(source)
    exec(source, space := {"np": np})
    program = space["program"]
    batch = (9 if size < 1000 else 2, 3)[:maps]
    b, v, w, u = (rng.integers(0, 50, x) for x in (batch, (*batch[:1], size), (*batch, size), size))
    s = rng.integers(0, 50)

    def function(*args):
        return program(nbx, *args)

    # The inner map shares `v` too.
    for axes in [(0, None, 0, None, None), (0, 0, 0, None, None)][2 - maps :]:
        function = nbx.vmap(function, axes)
    compiled = nbx.jit(function, target=target)

    for _ in range(4):
        found, before = by_python(program, b, v, w, s, u), w.copy()
        if not (failed := {at: x for at, x in found.items() if isinstance(x, type)}):
            break
        # Which element of a map fails first is left open.
        errors = (LookupError, AssertionError) if "vmap" in source else tuple(failed.values())
        with pytest.raises(errors):
            compiled(b[()], v, w, s, u)
        assert_same(w, before)
        for at in failed:
            b[at], w[at] = rng.integers(0, 50), rng.integers(0, 50, size)
    else:
        return
    want = [np.reshape(x, batch + x[0].shape) for x in zip(*found.values(), strict=True)]
    assert_same([*compiled(b[()], v, w, s, u), w], want)
