"""The registry of NumPy's functions, and the protocols through which NumPy calls them.

A call whose operands are all known is left to NumPy itself, at trace time.
"""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nbx.errors import MissingDTypeError, ShapeError, UnsupportedError
from nbx.internals.typing import Args, F, Function, Keywords
from nbx.tracing import (
    adoption,
    advice,
    convert,
    float_errors,
    foreign,
    freezing,
    narrowing,
    promotion,
    stacking,
    varying,
)
from nbx.tracing.tracer import Tracer

FUNCTIONS: dict[object, Callable[..., Any]] = {}
"""By function or `ndarray` attribute, or by the name of a ufunc's method."""

BUILTINS: dict[object, Callable[..., Any]] = {}
"""What rewritten code calls in the place of Python's own functions, known operands or not."""

FUNCTION_METHODS = frozenset(
    """all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max mean min
    nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var""".split()
)
"""Methods of arrays that are NumPy's function of the same name."""

PERMISSIONS = frozenset(f"overwrite_{name}" for name in ("a", "ab", "b", "input", "x"))
"""Keywords that allow what nbx need not do, so that no implementation is told of them."""
_WRITERS: set[object] = set()
_ALWAYS: set[object] = set()
_MOVERS: set[object] = set()
# These do their work in `out`, or ask more of its dtype than a ufunc does.
_PARTICULAR = frozenset("around ptp round take".split())

REWRITES: dict[object, str] = {}
"""For functions whose shape depends on the data: what to write instead."""

OPTIONAL: dict[str, str] = {}
"""By the name of another library's module, the one of nbx's that implements its functions."""

ADAPTERS: list[Callable[[object], Function | None]] = []
"""For callables that no table could list. Each gives what to call in the place of one, or None."""


def load_optional() -> None:
    for name in OPTIONAL.keys() & sys.modules.keys():
        if OPTIONAL[name] not in sys.modules:
            importlib.import_module(OPTIONAL[name])


def adapted(callee: object) -> Function | None:
    load_optional()
    return next(filter(None, (adapter(callee) for adapter in ADAPTERS)), None)


def implements(
    *keys: object, writes: bool = False, always: bool = False, moves: bool = False
) -> Callable[[F], F]:
    """Register a function. Its parameters have NumPy's names, and are those that it honours.

    It gets `out=` for free. Say if it `writes` to its first operand. One that gives a view which
    NumPy's own result would not keep track of is `always` called, even if its operands are known.
    One that only `moves` the elements of its first operand keeps that operand's byte order.
    """

    def register(implementation: F) -> F:
        FUNCTIONS.update(dict.fromkeys(keys, implementation))
        _WRITERS.update(keys if writes else ())
        _ALWAYS.update(keys if always else ())
        _MOVERS.update(keys if moves else ())
        return implementation

    return register


signature = functools.cache(inspect.signature)


def name_of(original: Function) -> str:
    module = getattr(original, "__module__", None)
    name = original.__name__
    return f"{module}.{name}" if module else getattr(original, "__qualname__", name)


def function(original: Function, args: Args, keywords: Keywords) -> Any:
    if (unsized := _unsized((*args, *keywords.values()))) is not None:
        return float_errors.checked(
            lambda: unsized.call(original, args, keywords), original.__name__, False, ()
        )
    if original not in FUNCTIONS:
        return _either(original, original, args, keywords, None)
    if len(args) == 1 and not keywords and (total := stacking.reduced(original, *args)) is not None:  # type: ignore[arg-type]
        return total
    positional, named = bind(original, args, keywords)

    def traced() -> object:
        found = _call(name_of(original), FUNCTIONS[original], positional, named)
        if original in _MOVERS and not isinstance(found, adoption.Unsized):
            first, *_ = *positional, *named.values()
            found.storage.is_swapped = convert.asarray(first).storage.is_swapped
        return found

    def real(*_: object, **__: object) -> object:
        given = {key: adoption.real(x, False) for key, x in keywords.items()}
        return original(*adoption.real(tuple(args), False), **given)

    return _either(original, real, positional, named, traced)


def _unsized(x: object) -> adoption.Unsized | None:
    if adoption.is_sequence(x):
        return next((found for found in map(_unsized, x) if found is not None), None)
    return x if isinstance(x, adoption.Unsized) else None


def is_pure(original: Function, args: Args, keywords: Keywords) -> bool:
    """Whether nbx has the function, and this call of it writes to nothing."""
    if original not in FUNCTIONS or original in _WRITERS:
        return False
    return "out" not in bind(original, args, keywords)[1]


def ufunc(original: np.ufunc, method: str, inputs: Args, keywords: Mapping[str, Any]) -> object:
    if any(
        isinstance(x, adoption.Unsized)
        for x in (*inputs, *keywords.get("out", ()), keywords.get("where"))
    ):
        return NotImplemented
    if method == "__call__" and (adapter := adapted(original)):
        return adapter(*inputs, **keywords)
    own = method == "__call__" and original in FUNCTIONS
    if method == "__call__" and keywords.keys() <= {"out"}:
        inputs = stacking.operands(original, inputs)

    def traced() -> object:
        name = f"numpy.{original.__name__}" + ("" if method == "__call__" else f".{method}")
        if own:
            return _call(name, FUNCTIONS[original], inputs, keywords, widens=False)
        return _call(name, FUNCTIONS[method], (original, *inputs), keywords)

    if method == "__call__" and "where" in keywords:  # NumPy has dropped any `out=None`.
        keywords = {"out": (None,) * original.nout, **keywords}
    real = original if method == "__call__" else getattr(original, method)
    return _either(method, real, inputs, keywords, traced if method in FUNCTIONS else None)


def attribute(x: Tracer, name: str) -> object:
    original = getattr(np.ndarray, name, None) or getattr(x.dtype.type, name)
    if original in FUNCTIONS:

        def method(*args: object, **keywords: object) -> object:
            def traced() -> object:
                return _call(f"ndarray.{name}", FUNCTIONS[original], (x, *args), keywords)

            return _either(original, original, (x, *args), keywords, traced)

        return method if callable(original) else FUNCTIONS[original](x)
    if name in FUNCTION_METHODS:
        return functools.partial(getattr(np, name), x)
    if not callable(original):
        return _either(original, original.__get__, (x,), {}, None)
    return lambda *args, **keywords: _either(original, original, (x, *args), keywords, None)


def _either(
    key: Function | str,
    real: Function,
    args: Args,
    keywords: Keywords,
    traced: Callable[[], object] | None,
) -> Any:
    """Runs the `traced` implementation, unless the `real` one has all the data that it needs."""
    operands = (*args, *keywords.values())
    written = (keywords.get("out"), keywords.get("output"), *operands[: key in _WRITERS])
    is_known = adoption.is_known(operands)
    if not is_known:
        adoption.mapped(functools.partial(foreign.require_plain, function=key), operands)
    if not traced:
        if not adoption.is_known(convert.without_scalars(operands)):
            freezing.attempt(*convert.values_in(operands), scalars=True)
            raise unsupported(real if isinstance(key, str) else key)
    elif key in _ALWAYS:
        return traced()
    elif not (is_known and adoption.can_write_real(written)):
        name = real.__name__ if isinstance(key, str) else key.__name__
        elementwise = _elementwise(key, real, len(args), keywords)
        if elementwise and any(map(varying.variants_of, operands)):
            found = None if stacking.has_fixed_types() else varying.by_cases(elementwise, operands)
            if found is not None:
                return found
        for x in operands:
            varying.settle(x)
        result = float_errors.checked(
            traced, name, key == "__call__", args if key == "__call__" else operands
        )
        result = narrowing.operate(real, args, result) if key == "__call__" else result
        if "dtype" not in keywords and name != "astype":
            if not any(x is not None for x in written):
                result = promotion.settled(real, name, operands, result, elementwise)
            narrowing.require_complex(name, operands, result)
        # The implementation may have fixed the only scalars that were not known.
        if any(x is not None for x in written) or not adoption.is_known(operands):
            return result
    return adoption.call_on_real(real, args, keywords, protected=not traced)


def _elementwise(key: object, real: Function, count: int, keywords: Keywords) -> Function | None:
    """For a function that gives one new array, the same call with other operands."""
    if key == "__call__":
        return real if isinstance(real, np.ufunc) and real.nout == 1 and not keywords else None
    if key not in (np.around, np.clip, np.round, np.where) or "out" in keywords:
        return None

    def call(*operands: object) -> object:
        named = dict(zip(keywords, operands[count:], strict=True))
        return _call(name_of(key), FUNCTIONS[key], operands[:count], named)

    return call if key is not np.where or count + len(keywords) == 3 else None


def bind(
    original: Function, args: Args, keywords: Keywords
) -> tuple[Sequence[Any], dict[str, Any]]:
    """The arguments by name, less those that have their default values."""
    try:
        parameters = signature(original).parameters
    except ValueError:  # Before NumPy 2.4, functions written in C have no signature.
        return args, dict(keywords)
    positional: list[object] = []
    named: dict[str, object] = {}
    for key, value in signature(original).bind(*args, **keywords).arguments.items():
        if parameters[key].kind is inspect.Parameter.VAR_POSITIONAL:
            positional = [*named.values(), *value]
            named.clear()
        elif parameters[key].kind is inspect.Parameter.VAR_KEYWORD:
            named.update(value)
        elif key not in PERMISSIONS and not _is_default(value, parameters[key].default):
            named[key] = value
    return positional, named


def _is_default(value: object, default: object) -> bool:
    return value is default or (
        type(value) is type(default) and type(value) in (str, int) and value == default
    )


def _call(
    name: str,
    implementation: Callable[..., Any],
    args: Args,
    keywords: Mapping[str, object],
    widens: bool = True,
) -> Any:
    """Refuse any keyword that the implementation does not honour, so that none is ignored."""
    parameters = signature(implementation).parameters
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        for key in keywords.keys() - parameters.keys() - {"out"}:
            raise UnsupportedError(f"nbx does not support {key}= in {name}; leave it out")
    if "out" not in keywords or "out" in parameters:
        return implementation(*args, **keywords)
    rest = dict(keywords)
    out = rest.pop("out")
    result = implementation(*args, **rest)
    if out is None:
        return result
    out = convert.asarray(out[0] if isinstance(out, tuple) else out)
    if result.shape != out.shape:
        raise ShapeError(f"{name} gives shape {result.shape}, but out has shape {out.shape}")
    short = name.rpartition(".")[2]
    casting: Any = rest.get("casting", "safe" if short == "einsum" else "same_kind")
    if widens and not np.can_cast(
        result.dtype, out.dtype, "no" if short in _PARTICULAR else casting
    ):
        raise MissingDTypeError(
            f"nbx cannot compile {name} with an out of {out.dtype}; give one of {result.dtype}"
        )
    convert.require_cast(result.dtype, out.dtype, casting)
    # NumPy sums in the dtype of `out`, if that is wider. A ufunc goes by its inputs alone.
    is_open = "dtype" in parameters and rest.get("dtype", parameters["dtype"].default) is None
    if widens and is_open and out.dtype > result.dtype:
        result = implementation(*args, **rest | {"dtype": out.dtype})
    out[...] = convert.asarray(result)[...]  # A cast, which has no check.
    return out


def unsupported(original: str | Function) -> UnsupportedError:
    name = original if isinstance(original, str) else name_of(original)
    if original in REWRITES:
        return UnsupportedError(f"the shape of {name} depends on the data; {REWRITES[original]}")
    return UnsupportedError(
        f"nbx cannot compile {name}; docs/functions.md lists what it can. {advice.callback(name)}"
    )
