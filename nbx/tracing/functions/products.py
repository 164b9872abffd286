"""Dot products of every kind."""

import itertools
from typing import Any

import numpy as np
import opt_einsum

from nbx.errors import ArgumentError, ShapeError
from nbx.ir.graph import Value
from nbx.ops.elementwise import cast
from nbx.tracing import convert, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.functions import shapes
from nbx.tracing.kernels.contraction import Term, contract, paired, simplify
from nbx.tracing.tracer import Tracer
from nbx.tracing.views.layout import Layout


def _promoted(*operands: Any, dtype: Any = None, casting: str = "same_kind") -> list[Value]:
    arrays = [asarray(x) for x in operands]
    common = convert.result_type(*arrays) if dtype is None else convert.dtype(dtype)
    for x in arrays:
        convert.require_cast(x.dtype, common, casting)
    return [convert.value(x, common) for x in arrays]


def _core_product(name: str, x: Value, x_core: str, y: Value, y_core: str) -> Tracer:
    """Sums over "k" in the last axes of two arrays, and broadcasts the axes before those."""
    x_rank, y_rank = x.ndim - len(x_core), y.ndim - len(y_core)
    if min(x_rank, y_rank) < 0:
        raise ShapeError(f"{name} cannot take shapes {x.shape} and {y.shape}; to scale, use *")
    lhs, rhs = Term(x, [*range(-x_rank, 0), *x_core]), Term(y, [*range(-y_rank, 0), *y_core])
    if lhs.sizes["k"] != rhs.sizes["k"]:
        raise ShapeError(
            f"{name} cannot multiply shapes {x.shape} and {y.shape}; "
            f"the summed sizes, {lhs.sizes['k']} and {rhs.sizes['k']}, must be equal"
        )
    batch = convert.common_shape(x.shape[:x_rank], y.shape[:y_rank])
    return tracer.result(
        contract(lhs, rhs, [*range(-len(batch), 0), *(x_core + y_core).replace("k", "")])
    )


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any, dtype: Any = None) -> Tracer:
    x, y = _promoted(x1, x2, dtype=dtype)
    return _core_product("matmul", x, "mk" if x.ndim > 1 else "k", y, "kn" if y.ndim > 1 else "k")


@implements(np.matvec)
def matvec(x1: Any, x2: Any, dtype: Any = None) -> Tracer:
    x, y = _promoted(x1, x2, dtype=dtype)
    return _core_product("matvec", x, "mk", y, "k")


@implements(np.vecmat)
def vecmat(x1: Any, x2: Any, dtype: Any = None) -> Tracer:
    x, y = _promoted(asarray(x1).conj(), x2, dtype=dtype)
    return _core_product("vecmat", x, "k", y, "kn")


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, axis: Any = -1, dtype: Any = None) -> Tracer:
    x, y = _promoted(*(shapes.moveaxis(x, axis, -1) for x in (asarray(x1).conj(), x2)), dtype=dtype)
    return _core_product("vecdot", x, "k", y, "k")


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tracer:
    if not np.iterable(axes):
        count = convert.integer(axes, "axes")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ArgumentError(f"axes is {axes}; give a count, or a pair of lists of axes")
    x, y = _promoted(a, b)
    return tracer.array(paired(x, y, (axes[0], axes[1])))


@implements(np.dot)
def dot(a: Any, b: Any) -> Tracer:
    x, y = _promoted(a, b)
    return tracer.result(paired(x, y, (-1, max(y.ndim - 2, 0)) if x.ndim and y.ndim else ((), ())))


@implements(np.inner)
def inner(a: Any, b: Any) -> Tracer:
    x, y = _promoted(a, b)
    return tracer.result(paired(x, y, (-1, -1) if x.ndim and y.ndim else ((), ())))


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Tracer:
    return dot(shapes.ravel(asarray(a).conj()), shapes.ravel(b))


@implements(np.outer)
def outer(a: Any, b: Any) -> Tracer:
    return shapes.ravel(a)[:, None] * shapes.ravel(b)


@implements(np.einsum)
def einsum(
    *operands: Any, optimize: Any = None, dtype: Any = None, casting: str = "safe"
) -> Tracer:
    """`optimize` never changes the result, and a good order is always used."""
    inputs, output, arrays = _parse_einsum(operands)
    if len(arrays) == 1 and output and set(inputs[0]) == set(output):
        return _relabelled(arrays[0], inputs[0], output)
    values = _promoted(*arrays, dtype=dtype, casting=casting)
    final = values[0].dtype
    # NumPy rounds a float16 result once, not after each pair of operands.
    terms = [
        Term(cast(x, np.float32 if final == np.float16 else final), labels)
        for x, labels in zip(values, inputs, strict=True)
    ]
    equation = f"{','.join(inputs)}->{output}"
    path = [(0, 1)] * (len(terms) - 1)
    if len(terms) > 2 and all(x.size for x in values):
        path = opt_einsum.contract_path(equation, *(x.shape for x in values), shapes=True)[0]
    for step in path:
        first, *others = (terms.pop(n) for n in sorted(step, reverse=True)[::1])
        while others:
            other = others.pop()
            needed = {*output, *(label for term in (*terms, *others) for label in term.labels)}
            labels = [
                n
                for n in dict.fromkeys([*output, *other.labels, *first.labels])
                if n in needed and n in (*other.labels, *first.labels)
            ]
            first = Term(contract(other, first, labels), labels)
        terms.append(first)
    return tracer.result(cast(simplify(terms[0], output).arranged(output), final))


def _relabelled(x: Tracer, labels: str, output: str) -> Tracer:
    """With nothing to sum NumPy gives a view, whatever `dtype` says."""
    steps = list(zip(labels, x.layout.strides, strict=True))
    shape = tuple(x.shape[labels.index(label)] for label in output)
    strides = tuple(sum(step for name, step in steps if name == label) for label in output)
    return x.viewed(Layout(shape, strides, x.layout.offset))


def _parse_einsum(operands: tuple[Any, ...]) -> tuple[list[str], str, list[Tracer]]:
    """Each operand's labels and the result's, with any ellipsis spelled out, and the operands."""
    places = (
        range(1, len(operands)) if isinstance(operands[0], str) else range(0, len(operands) - 1, 2)
    )
    arrays = [asarray(operands[n]) for n in places]

    def with_models(model: Any) -> list[Any]:
        models = dict(zip(places, map(model, arrays), strict=True))
        return [models.get(n, x) for n, x in enumerate(operands)]

    described = f"einsum cannot take shapes {', '.join(str(x.shape) for x in arrays)}"
    try:
        # NumPy's own parser is the judge of what is well formed.
        np.einsum(*with_models(lambda x: np.zeros((1,) * x.ndim)))
    except ValueError as error:
        raise ArgumentError(f"{described}: {error}") from None
    spelled, output, _ = opt_einsum.parser.parse_einsum_input(
        with_models(lambda x: np.broadcast_to(0, x.shape))
    )
    inputs = spelled.split(",")
    for label in sorted(set(spelled) - {","}):
        found = [
            {n for n, name in zip(x.shape, names, strict=True) if name == label}
            for x, names in zip(arrays, inputs, strict=True)
        ]
        if len(set().union(*found) - {1}) > 1 or any(len(sizes) > 1 for sizes in found):
            raise ShapeError(
                f"{described} as {spelled}->{output}; the sizes of {label!r} must be equal"
            )
    return inputs, output, arrays


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Tracer:
    if len(arrays) == 2:
        return dot(*arrays)
    ranks = [shapes.ndim(x) for x in arrays]
    if len(ranks) < 2 or set(ranks[1:-1]) != {2} or not set(ranks) <= {1, 2}:
        raise ShapeError("np.linalg.multi_dot takes matrices, with perhaps a vector at each end")
    for x, y in itertools.pairwise(map(shapes.shape, arrays)):
        if x[-1] != y[0]:
            raise ShapeError(f"np.linalg.multi_dot cannot multiply shapes {x} and {y}")
    labels = [[n, n + 1] for n in range(len(ranks))]
    labels[0], labels[-1] = labels[0][-ranks[0] :], labels[-1][: ranks[-1]]
    operands = itertools.chain(*zip(arrays, labels, strict=True))
    return einsum(*operands, labels[0][:-1] + labels[-1][1:])


@implements(np.linalg.outer)
def outer_of_vectors(x1: Any, x2: Any) -> Tracer:
    if shapes.ndim(x1) != 1 or shapes.ndim(x2) != 1:
        raise ShapeError("np.linalg.outer takes vectors; np.outer flattens its operands")
    return outer(x1, x2)


implements(np.linalg.tensordot)(lambda x1, x2, axes=2: tensordot(x1, x2, axes))
