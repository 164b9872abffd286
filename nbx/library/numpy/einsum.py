"""`np.einsum`, and chains of matrices, as products of pairs in a good order."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbx.errors import ArgumentError, ShapeError
from nbx.ir import dtypes
from nbx.ir.layout import Layout, order_of
from nbx.library.lax.contraction import Term, contract, simplify
from nbx.library.numpy import shapes
from nbx.library.numpy.products import added_to_zero, dot, promoted
from nbx.library.typing import ArrayLike, DTypeLike
from nbx.ops.elementwise import Map, cast
from nbx.tracing import tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.tracer import Tracer

# A model has two elements for each label.
_MOST_MODELLED = 20


@implements(np.einsum)
def einsum(
    *operands: object, optimize: object = None, dtype: DTypeLike = None, casting: str = "safe"
) -> Tracer:
    """A good order is always used, whatever `optimize` says."""
    inputs, output, arrays = _parse_einsum(operands)
    if len(arrays) == 1 and output and set(inputs[0]) == set(output):
        return _relabelled(arrays[0], inputs[0], output)
    values = promoted(*arrays, dtype=dtype, casting=casting)  # type: ignore[arg-type]
    final = values[0].dtype
    # NumPy rounds a float16 result once, not after each pair of operands.
    terms = [
        Term(cast(x, dtypes.widened(final)), labels)
        for x, labels in zip(values, inputs, strict=True)
    ]
    equation = f"{','.join(inputs)}->{output}"
    path = [(0, 1)] * (len(terms) - 1)
    if len(terms) > 2 and all(x.size for x in values):
        import opt_einsum

        path = opt_einsum.contract_path(equation, *(x.shape for x in values), shapes=True)[0]
    for step in path:
        merged, *others = (terms.pop(n) for n in sorted(step, reverse=True))
        while others:
            other = others.pop()
            merged = _merged(other, merged, [*terms, *others], output)
        terms.append(merged)
    found, labels = simplify(terms[0], output)
    # NumPy starts from zero even with nothing to sum, except to optimise a pair.
    if len(arrays) > (2 if optimize else 1) and isinstance(found.op, Map):
        found = added_to_zero(found)
    order = None if optimize else _order(inputs, output, arrays)
    result = tracer.result(cast(Term(found, labels).arranged(output), final), order)
    if optimize and not output and _gives_array(inputs, arrays, optimize):
        return tracer.array(result.value)
    return result


def _gives_array(inputs: Sequence[str], arrays: Sequence[Tracer], optimize: Any) -> bool:
    """Some of NumPy's optimised paths end in a 0-d array. Ask it, with tiny arrays."""
    labels = list(dict.fromkeys("".join(inputs)))
    if len(labels) > _MOST_MODELLED or len(arrays) > _MOST_MODELLED:
        return False
    operands: list[Any] = []
    for x, names in zip(arrays, inputs, strict=True):
        operands += np.zeros([min(n, 2) for n in x.shape]), [*map(labels.index, names)]
    return isinstance(np.einsum(*operands, [], optimize=optimize), np.ndarray)


def _order(inputs: Sequence[str], output: str, arrays: Sequence[Tracer]) -> list[int] | None:
    """NumPy lays the result out like the operands. Ask it how, with tiny arrays laid out alike."""
    labels = list(dict.fromkeys("".join(inputs)))
    if len(output) < 2 or len(labels) > _MOST_MODELLED or len(arrays) > _MOST_MODELLED:
        return None
    models = (
        np.broadcast_to(x.layout.model(bool), [2 if n > 1 else 1 for n in x.shape]) for x in arrays
    )
    *given, wanted = ([labels.index(label) for label in names] for names in (*inputs, output))
    operands = [x for pair in zip(models, given, strict=True) for x in pair]
    return order_of(np.einsum(*operands, wanted))


def _merged(x: Term, y: Term, rest: list[Term], output: str) -> Term:
    """The product of two terms, summed over the labels that nothing else needs."""
    own = [*x.labels, *y.labels]
    needed = {*output, *(label for term in rest for label in term.labels)}
    labels = [n for n in dict.fromkeys([*output, *own]) if n in needed and n in own]
    return Term(contract(x, y, labels), labels)


def _relabelled(x: Tracer, labels: str, output: str) -> Tracer:
    """With nothing to sum NumPy gives a view, whatever `dtype` says."""
    steps = list(zip(labels, x.layout.strides, strict=True))
    shape = tuple(x.shape[labels.index(label)] for label in output)
    strides = tuple(sum(step for name, step in steps if name == label) for label in output)
    return x.viewed(Layout(shape, strides, x.layout.offset))


def _parse_einsum(operands: tuple[object, ...]) -> tuple[list[str], str, list[Tracer]]:
    """Each operand's labels and the result's, with any ellipsis spelled out, and the operands."""
    places = (
        range(1, len(operands)) if isinstance(operands[0], str) else range(0, len(operands) - 1, 2)
    )
    arrays = [asarray(operands[n]) for n in places]

    def with_models(model: Callable[[Tracer], np.ndarray]) -> list[Any]:
        models = dict(zip(places, map(model, arrays), strict=True))
        return [models.get(n, x) for n, x in enumerate(operands)]

    described = f"einsum cannot take shapes {', '.join(str(x.shape) for x in arrays)}"
    try:
        # NumPy's own parser is the judge of what is well formed.
        np.einsum(*with_models(lambda x: np.zeros((1,) * x.ndim)))
    except ValueError as error:
        raise ArgumentError(f"{described}: {error}") from None
    import opt_einsum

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
def multi_dot(arrays: Sequence[ArrayLike]) -> Tracer:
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
    found = einsum(*operands, labels[0][:-1] + labels[-1][1:], optimize=True)
    return found if found.ndim else found[()]
