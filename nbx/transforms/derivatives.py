"""Derivatives of NumPy functions, with JAX's signatures and its convention for complex values."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from nbx.errors import DTypeError
from nbx.internals.typing import Args, Function
from nbx.tracing import convert, trees
from nbx.transforms import differentiation, interpreting
from nbx.transforms.differentiation import Request, Transpose
from nbx.transforms.eager import compiled
from nbx.transforms.jit import Jitted
from nbx.transforms.wrapper import Wrapper, require_function

Numbers = int | Sequence[int]


class _Derivative(Wrapper):
    def __init__(self, take: Function, fun: Function, request: Request) -> None:
        super().__init__(fun)
        self._take, self._request = take, request

    def __call__(self, /, *args: object, **keywords: object) -> Any:
        return self._take(self._fun, self._request, args, keywords)

    def _primal(self) -> Function:
        return self._fun


def _derivative(take: Function, fun: Function, argnums: Numbers, *options: bool) -> Jitted:
    require_function(take.__name__, fun)
    numbers = convert.integers(argnums, "argnums")
    request = Request(numbers if isinstance(argnums, Iterable) else numbers[0], *options)
    return Jitted(_Derivative(take, fun, request))


def grad(
    fun: Function,
    argnums: Numbers = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Jitted:
    """The gradient of a function that returns a real scalar, compiled as if by `jit`.

    It is nested like the positional argument that `argnums` names, or is a tuple if that is a
    sequence. With `has_aux`, `fun` returns `(scalar, aux)` and the result is `(gradient, aux)`.
    With `holomorphic`, the input and the scalar are complex. With `allow_int`, an integer input
    gets zeros, and not an error. To descend along a complex gradient, conjugate it.
    """
    return _derivative(differentiation.grad, fun, argnums, has_aux, holomorphic, allow_int)


def value_and_grad(
    fun: Function,
    argnums: Numbers = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Jitted:
    """As `grad`, but gives `(value, gradient)`, or with `has_aux`, `((value, aux), gradient)`."""
    return _derivative(
        differentiation.value_and_grad, fun, argnums, has_aux, holomorphic, allow_int
    )


def jacfwd(
    fun: Function, argnums: Numbers = 0, has_aux: bool = False, holomorphic: bool = False
) -> Jitted:
    """The Jacobian by forward mode, which suits few inputs. The result's axes come first."""
    return _derivative(differentiation.jacfwd, fun, argnums, has_aux, holomorphic)


def jacrev(
    fun: Function,
    argnums: Numbers = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Jitted:
    """The Jacobian by reverse mode, which suits few results. The result's axes come first."""
    return _derivative(differentiation.jacrev, fun, argnums, has_aux, holomorphic, allow_int)


def hessian(
    fun: Function, argnums: Numbers = 0, has_aux: bool = False, holomorphic: bool = False
) -> Jitted:
    """The second derivatives: `jacfwd` of `jacrev`."""
    options = argnums, has_aux, holomorphic
    return jacfwd(jacrev(fun, *options), *options)


def _undifferentiated(fun: Function, primals: Args, *_: object) -> object:
    return interpreting.call(fun, *trees.mapped(copy.copy, primals))


_jvp = compiled(differentiation.jvp, "primals", "tangents", primal=_undifferentiated)


def jvp(fun: Function, primals: Args, tangents: Args, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)` and its derivative along `tangents`, then any auxiliary result."""
    require_function("jvp", fun)
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise DTypeError("jvp takes tuples of primals and of tangents, as in jvp(f, (x,), (t,))")
    return _jvp(fun, tuple(primals), tuple(tangents), has_aux)


class Pullback:
    """Takes a cotangent of a function's result, and gives a tuple with one for each argument.

    It is a container of the arrays that it needs, so it can pass in and out of jitted functions.
    """

    __nbx__ = True

    def __init__(self, transpose: Transpose, saved: Iterable[object]) -> None:
        self._transpose, self._saved = transpose, tuple(saved)

    def __call__(self, cotangent: object) -> tuple[Any, ...]:
        return _pull(self._transpose, self._saved, cotangent)


def _call_transpose(transpose: Transpose, saved: Sequence[object], cotangent: object) -> object:
    return transpose(saved, cotangent)


def _with_pullback(fun: Function, primals: Args, has_aux: bool) -> tuple[object, ...]:
    value, transpose, saved, aux = differentiation.vjp(fun, primals, has_aux)
    return (value, Pullback(transpose, saved), aux)[: 3 if has_aux else 2]


trees.register(Pullback, lambda x: (x._saved, x._transpose), Pullback)
_pull = compiled(_call_transpose, "saved", "cotangent")
_vjp = compiled(_with_pullback, "primals", primal=_undifferentiated)


def vjp(fun: Function, *primals: object, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)` and its pullback, then any auxiliary result."""
    require_function("vjp", fun)
    return _vjp(fun, primals, has_aux)
