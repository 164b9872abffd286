"""Calls of `@njit`, `@vectorize`, `@guvectorize`, `@cfunc` and CUDA device functions."""

import functools
import hashlib
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numba
import numpy as np
from numba import types
from numba.np.numpy_support import as_dtype

from nbx.errors import ArgumentError, NbxError, ShapeError, UnsupportedError
from nbx.internals.typing import Args, Function, Keywords
from nbx.ir.graph import Type, Value
from nbx.library.numba import machine_code
from nbx.library.numba.machine_code import Call, Code, Decorated, Parameter
from nbx.library.typing import Array, ArrayLike, Arrays
from nbx.ops import views
from nbx.ops.elementwise import cast
from nbx.ops.host_calls import Callee
from nbx.tracing import adoption, convert, dispatch, host_calls, ranges, tracer
from nbx.tracing.flow import mapping
from nbx.tracing.number import example_of, is_scalar
from nbx.tracing.python import intercept
from nbx.tracing.trace import Trace, current
from nbx.tracing.tracer import Kind, Tracer


def _described(function: Decorated, args: Args, keywords: Keywords) -> tuple[Call, list[Tracer]]:
    """The call, and the tracer for each of its parameters."""
    given: list[Tracer] = []
    constants: list[tuple[type, Hashable]] = []

    def text(x: object) -> str:
        x = adoption.adopt(x)
        if type(x) is tuple:
            return f"({''.join(f'{text(item)}, ' for item in x)})"
        if adoption.is_tuple(x):
            return f"{text(type(x))}{text(tuple(x))}"
        if is_scalar(x) or (type(x) is Tracer and x.kind is not Kind.LIST):
            given.append(convert.asarray(x))
            return f"x{len(given) - 1}"
        if not (x is None or isinstance(x, str | np.dtype) or callable(x)):
            kind = "list" if type(x) is Tracer else type(x).__name__
            raise UnsupportedError(
                f"nbx cannot pass a {kind} to {function.__name__}; "
                "pass arrays, numbers and tuples, or call it through nbx.pure_callback"
            )
        constants.append((type(x), x))
        return f"c{len(constants) - 1}"

    listed = ", ".join([*map(text, args), *(f"{_named(k)}={text(x)}" for k, x in keywords.items())])
    parameters = tuple(Parameter(Type(x.shape, x.dtype), not x.is_scalar) for x in given)
    return Call(function, listed, parameters, tuple(constants)), given


def _named(key: str) -> str:
    if not key.isidentifier():
        raise ArgumentError(f"{key!r} is not the name of a parameter")
    return key


def _run(
    name: str,
    code: Code,
    given: Sequence[Value],
    results: Sequence[Type],
    written: tuple[int, ...] = (),
) -> list[Value]:
    """The results, and then the arrays that are written."""
    types_ = (*results, *(given[n].type for n in written))
    if code.has_effects or host_calls.is_in_a_try():
        # Numba keeps a random state for each thread, and Python's is the caller's.
        return host_calls.call(name, code.in_python, given, types_, code.has_effects)
    callee = Callee(name, code.in_python, types_)
    error = code.take_error if code.may_fail else None
    return host_calls.call_native(callee, code.addresses, given, written, error)


# @njit


def _call_jitted(function: Decorated, /, *args: object, **keywords: object) -> object:
    call, given = _described(function, args, keywords)
    returned, written = call.result_type(), machine_code.may_write(call)
    kept = [n for n in written if _is_written_back(call, given, n)]
    leaves = list(_leaves(function, returned, "r"))
    has_arrays = any(isinstance(type_, types.Array) for _, type_ in leaves)
    model = _traced_source(function, args, keywords) if has_arrays else None
    arrays = {text: eval(text, {"r": model}) for text, t in leaves if isinstance(t, types.Array)}
    # A result that is a view of an argument stays one.
    aliases = {
        k: x for k, x in arrays.items() if any(x.storage.base is y.storage.base for y in given)
    }
    results = tuple((k, _result(t, arrays.get(k))) for k, t in leaves if k not in aliases)
    code = machine_code.code(call, results, written)
    if (
        not code.has_effects
        and adoption.is_known(given)
        and adoption.can_write_real(tuple(given[n] for n in kept))
    ):
        return adoption.call_on_real(function, args, keywords, protected=not kept)
    found = _run(
        function.__name__, code, [x.value for x in given], [x.type for _, x in results], written
    )
    for number, value in zip(written, found[len(results) :], strict=True):
        if number in kept:
            given[number].write(value)
        else:
            _require_unchanged(function.__name__, given[number].value, value)
    made = {
        text: tracer.array(x) if p.is_array else _boxed(x)
        for (text, p), x in zip(results, found, strict=False)
    }
    return _rebuilt(returned, "r", made | aliases)


def _result(type_: types.Type, model: Tracer | None) -> Parameter:
    shape = () if model is None else model.shape
    return Parameter(Type(shape, as_dtype(getattr(type_, "dtype", type_))), model is not None)


def _overlaps(given: Sequence[Tracer], number: int) -> bool:
    x = given[number]
    others = (y for n, y in enumerate(given) if n != number and y.storage.base is x.storage.base)
    return any(y.storage is not x.storage or x.layout.overlaps(y.layout) for y in others)


def _is_written_back(call: Call, given: Sequence[Tracer], number: int) -> bool:
    """For an array that may be written. Where a needless write would be refused, none is made."""
    trace, is_shared = current(), _overlaps(given, number)
    is_plain = given[number].kind is Kind.ARRAY and not given[number].layout.overlaps_itself
    if is_plain and not (is_shared or trace.is_mapped or trace.differentiation.order):
        return True
    if (writes := machine_code.plainly_writes(call, number)) and is_shared:
        raise UnsupportedError(
            f"{call.function.__name__} writes to an array that overlaps another; pass a copy"
        )
    return writes


def _require_unchanged(name: str, old: Value, new: Value) -> None:
    x, y = tracer.array(old), tracer.array(new)
    message = f"{name} wrote to an array in a way that nbx did not foresee; write by index"
    convert.check((x != y) & ((x == x) | (y == y)), UnsupportedError, message)


def _leaves(function: Decorated, type_: object, text: str) -> Iterator[tuple[str, types.Type]]:
    """The numbers and arrays in a result, each with the expression that reaches it."""
    if isinstance(type_, types.BaseTuple):
        for number, item in enumerate(type_):
            yield from _leaves(function, item, f"{text}[{number}]")
    elif isinstance(type_, types.Number | types.Boolean | types.Array):
        yield text, types.unliteral(type_)
    elif type_ != types.none:
        raise UnsupportedError(
            f"{function.__name__} returns a {type_}, and nbx takes only numbers, arrays and "
            "tuples; call it through nbx.pure_callback"
        )


def _rebuilt(type_: object, text: str, leaves: Mapping[str, object]) -> object:
    if not isinstance(type_, types.BaseTuple):
        return leaves.get(text)
    items = (_rebuilt(item, f"{text}[{n}]", leaves) for n, item in enumerate(type_))
    return type_.instance_class(*items) if isinstance(type_, types.BaseNamedTuple) else tuple(items)


def _boxed(x: Value) -> Tracer:
    """Numba gives Python its own numbers."""
    dtype = np.dtype(type(x.dtype.type().item()))
    if x.dtype == np.uint64:
        ranges.require_fit(x, dtype)
    return tracer.of_kind(cast(x, dtype), Kind.WEAK)


def _traced_source(function: Decorated, args: Args, keywords: Keywords) -> object:
    """Numba's types have no shapes. A trace of the Python source, which is then undone, has."""

    def fixed(x: object) -> object:
        if isinstance(x, adoption.Unsized):
            raise x.refusal()
        return adoption.adopt(x)

    try:
        with Trace().opened():
            return adoption.mapped(fixed, intercept.call(function.py_func, *args, **keywords))
    except (NbxError, TypeError, AttributeError) as error:
        raise UnsupportedError(
            f"nbx cannot tell the shape of the array that {function.__name__} returns; pass it an "
            f"array to fill, or write nbx.pure_callback({function.__name__}, like, ...), where "
            "`like` has that shape and dtype"
        ) from error


# Ufuncs


def _only_operands(function: Function, keywords: Keywords) -> None:
    for key in keywords.keys() - {"out"}:
        raise UnsupportedError(f"nbx does not support {key}= in {function.__name__}; leave it out")


def _empty_like(x: ArrayLike, core: int = 0) -> ArrayLike:
    """A batch of none. A call on those picks the loop, and compiles it if need be."""
    if convert.is_weak(x) and not core:
        return example_of(x) if type(x) is not Tracer else x.dtype.type().item()
    x = convert.asarray(x)
    return np.empty((0, *x.shape[x.ndim - core :]), x.dtype)


def _call_vectorized(function: Any, /, *args: Any, **keywords: Any) -> Arrays:
    _only_operands(function, keywords)
    inputs, outs = args[: function.nin], (*args[function.nin :], keywords.get("out"))
    is_scalars = all(map(convert.is_weak, inputs))
    function(*(_empty_like(convert.asarray(x) if is_scalars else x) for x in inputs))
    *loop, dtype = function.ufunc.resolve_dtypes((*map(convert.promotes_as, inputs), None))
    values = list(map(convert.value, inputs, loop))
    shape = convert.common_shape(*(x.shape for x in values))
    text = ", ".join(f"x{n}" for n in range(len(values)))
    call = Call(function, text, tuple(Parameter(Type((), x.dtype), False) for x in values))
    code = machine_code.code(call, (("r", Parameter(Type((), dtype), False)),), ())

    def element(*scalars: Tracer) -> Tracer:
        return tracer.result(
            _run(function.__name__, code, [x.value for x in scalars], [Type((), dtype)])[0]
        )

    arrays = [tracer.result(views.broadcast(x, shape)) for x in values]
    found = mapping.over(element, arrays, len(shape))
    if (out := outs[0][0] if type(outs[0]) is tuple else outs[0]) is None:
        return found
    convert.require_cast(dtype, (out := convert.asarray(out)).dtype, "same_kind")
    out[...] = found
    return out


def _call_generalized(function: Any, /, *args: Any, **keywords: Any) -> Arrays:
    _only_operands(function, keywords)
    ins, outs = (
        [re.findall(r"\w+", core) for core in re.findall(r"\(.*?\)", side)]
        for side in function.signature.split("->")
    )
    out = keywords.get("out", ())
    inputs = list(map(convert.asarray, args[: len(ins)]))
    given = list(map(convert.asarray, (*args[len(ins) :], *(out if type(out) is tuple else [out]))))
    arrays, cores = [*inputs, *given], [*ins, *outs][: len(inputs) + len(given)]
    trial = function(*map(_empty_like, (*args[: len(ins)], *given), map(len, cores)))
    models = trial if type(trial) is tuple else (trial,)
    kinds = (*(convert.promotes_as(x) for x in args[: len(ins)]), *(x.dtype for x in models))
    loop = function.ufunc.resolve_dtypes(kinds)
    ranks = [x.ndim - len(core) for x, core in zip(arrays, cores, strict=True)]
    batch = convert.common_shape(*(x.shape[:n] for x, n in zip(arrays, ranks, strict=True)))

    def element(*operands: Array) -> list[Tracer]:
        """The batch of one makes an array of a scalar result."""
        new = [x.astype(dtype)[None] for x, dtype in zip(operands, loop, strict=False)]
        new += [np.zeros((1, *x.shape[1:]), x.dtype) for x in models[len(given) :]]
        call, values = _described(function, new, {})
        written = tuple(range(len(ins), len(new)))
        code = machine_code.code(call, (), written)
        found = _run(function.__name__, code, [x.value for x in values], [], written)
        return [tracer.array(x)[0] for x in found]

    stacks = [np.broadcast_to(x, batch + x.shape[n:]) for x, n in zip(arrays, ranks, strict=True)]
    found = mapping.over(element, stacks, len(batch))
    for array, result in zip(given, found, strict=False):
        if array.shape != result.shape:
            raise ShapeError(f"{function.__name__} gives shape {result.shape}, not {array.shape}")
        array[...] = result
    results = (*given, *found[len(given) :])
    return results if len(results) > 1 else results[0]


# CUDA


def _call_device_function(function: Decorated, /, *args: object, **keywords: object) -> Tracer:
    call, given = _described(function, args, keywords)
    is_plain = not keywords and not call.constants and len(given) == len(args)
    if not is_plain or any(not x.is_scalar or x.dtype.kind not in "iuf" for x in given):
        raise UnsupportedError(
            f"nbx calls the device function {function.__name__} only on real numbers, by position; "
            "use nbx.vmap for arrays"
        )
    signature = tuple(x.numba_type() for x in call.parameters)
    returned = _device_code(function, signature, "sm_80")[2]
    if not isinstance(returned, types.Integer | types.Float):
        raise UnsupportedError(f"the device function {function.__name__} must return a real number")
    dtype, on_host = as_dtype(returned), machine_code.twin(function)
    callee = Callee(
        function.__name__,
        lambda *xs: [np.asarray(on_host(*(x[()] for x in xs)), dtype)],
        (Type((), dtype),),
        for_cuda=lambda arch: _device_code(function, signature, arch)[:2],
    )
    return tracer.result(
        host_calls.call_native(callee, _NOWHERE, [x.value for x in given], constants=function)[0]
    )


_NOWHERE = np.zeros(2, np.uint64)


@functools.lru_cache(256)
def _device_code(
    function: Decorated, signature: tuple[object, ...], arch: str
) -> tuple[str, str, types.Type]:
    """Its symbol, which is a hash of the code, its PTX and its result's type."""
    from nbx.targets.gpu.cuda import toolkit

    ptx, returned = toolkit.numba_cuda().compile_ptx(
        function.py_func,
        signature,
        device=True,
        cc=divmod(int(arch.removeprefix("sm_")), 10),
        abi="c",
        abi_info={"abi_name": "nbx_unnamed"},
    )
    symbol = f"nbx_device_{hashlib.sha256(ptx.encode()).hexdigest()[:24]}"
    return symbol, ptx.replace("nbx_unnamed", symbol), returned


def _call_source(function: Any, /, *args: object, **keywords: object) -> object:
    """Called from Python, a `cfunc` runs its source, so that is compiled with the rest."""
    return intercept.call(function.__wrapped__, *args, **keywords)


_CALLERS: dict[str, Function] = {
    "CPUDispatcher": _call_jitted,
    "DUFunc": _call_vectorized,
    "GUFunc": _call_generalized,
    "CFunc": _call_source,
    "CUDADispatcher": _call_device_function,
}


@dispatch.ADAPTERS.append
def _caller(callee: object) -> Function | None:
    kind = type(callee)
    if kind.__name__ not in _CALLERS or not kind.__module__.startswith(numba.__name__):
        return None
    return functools.partial(_CALLERS[kind.__name__], callee)
