"""Primitives that are defined outside nbx, as docs/architecture.md says to define them."""

from dataclasses import dataclass

import numpy as np
import pytest

import nbx
from nbx.ir.builder import Builder
from nbx.ir.graph import Type
from nbx.ir.scalar import elements
from nbx.kernels.common.lowering import lower
from nbx.kernels.common.sources import Variables
from nbx.kernels.common.sweep import sweep
from nbx.ops.base import Fusible, Primitive
from nbx.tracing import convert, tracer
from tests.support import assert_same


@dataclass(frozen=True)
class Mirror(Fusible):
    """Reverses the last axis."""

    def infer(self, x):
        return [x.type]

    def element(self, node, b, read, at, mask):
        (x,) = node.operands
        return read(x, (*at[:-1], x.shape[-1] - 1 - at[-1]), mask)

    def jvp(self, node, tangents):
        return [self(*tangents)]

    def vjp(self, node, cotangents, active):
        return [self(*cotangents)]


@dataclass(frozen=True)
class Decay(Primitive):
    """A running sum along the last axis, in which each step shrinks what came before."""

    rate: float

    def infer(self, x):
        return [x.type]

    def jvp(self, node, tangents):
        return [self(*tangents)]

    def vjp(self, node, cotangents, active):
        return [Mirror()(self(Mirror()(*cotangents)))]


@lower.register
def _(op: Decay, worker, operands, sink):
    (x,), b = operands, Builder()
    *rows, length = x.shape
    for row in sweep(b, worker, rows, width=1, work=length):
        level = Variables(b, [elements.constant(0, x.dtype)], lanes=1)
        for i in b.loop(length):
            level.set([level.get()[0] * op.rate + x.load(b, (*row, i))])
            sink(b, (*row, i), level.get())
    return [b.finish("decay", int(np.prod(x.shape)))]


def called(op):
    return lambda x: tracer.result(op(convert.value(x)))


def test_new_primitives_fuse_and_are_mapped_and_differentiated(rng, target):
    x, steps = rng.random((3, 20)), np.arange(20)
    matrix = np.triu(0.5 ** (steps - steps[:, np.newaxis]))[::-1]

    def function(row):
        return called(Decay(0.5))(called(Mirror())(row)) ** 2

    compiled = nbx.jit(function, target=target)
    assert [kernel.name for kernel in compiled.lower(x[0]).kernels] == ["decay"]
    assert_same(compiled(x[0]), (x[0] @ matrix) ** 2, scale=1)
    slopes = nbx.jit(nbx.vmap(nbx.grad(lambda row: function(row).sum())), target=target)
    assert_same(slopes(x), 2 * x @ matrix @ matrix.T)


def first_axis(self, x):
    return [Type(x.shape[:1], x.dtype)]


@pytest.mark.parametrize(
    ("kind", "rules", "transform", "missing"),
    [
        (Fusible, {}, nbx.jit, "infer"),
        (Fusible, {"infer": first_axis}, nbx.jit, "element"),
        (Primitive, {"infer": first_axis}, nbx.jit, "lower"),
        (Primitive, {"infer": first_axis}, nbx.vmap, "batch"),
    ],
)
def test_a_missing_rule_is_named(kind, rules, transform, missing):
    op = type("Unfinished", (kind,), rules)()
    with pytest.raises((NotImplementedError, AssertionError), match="Unfinished") as caught:
        transform(called(op))(np.ones((4, 3)))
    assert f"`{missing}`" in str(caught.value)
