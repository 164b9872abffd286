"""`scipy.sparse`: a stand-in for a matrix, whose arrays are traced like any others."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NoReturn, TypeAlias, TypeGuard

import numpy as np
from scipy import sparse

from nbx.errors import ArgumentError, ShapeError, UnsupportedError
from nbx.internals.typing import Function
from nbx.ir.graph import Shape
from nbx.library.typing import Array, DTypeLike, MaybeArray, Numeric
from nbx.ops import indexed, segments
from nbx.ops.elementwise import full
from nbx.tracing import adoption, convert, tracer, trees
from nbx.tracing.dispatch import implements
from nbx.tracing.number import is_scalar
from nbx.tracing.python import purity
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer
from nbx.tracing.unwinding import Fallback

_TRANSPOSED = {"csr": "csc", "csc": "csr", "coo": "coo"}
# One of these is made CSR while the function is traced.
_CONVERTED = ("dia", "bsr")

Matrix: TypeAlias = sparse.sparray | sparse.spmatrix
Parts = tuple[Tracer, Tracer, Tracer]
"""The data, and then the indices and their bounds, or the rows and the columns."""


def _class(layout: str, is_array: bool) -> type[Matrix]:
    return getattr(sparse, f"{layout}_{'array' if is_array else 'matrix'}")


def _parts(matrix: Matrix) -> tuple[Array, Array, Array]:
    if matrix.format == "coo":
        return matrix.data, matrix.row, matrix.col
    return matrix.data, matrix.indices, matrix.indptr


def _assembled(about: tuple[type, Shape], parts: Sequence[Array]) -> object:
    cls, shape = about
    is_converted = cls.__name__.startswith(_CONVERTED)
    own = _class("csr", issubclass(cls, sparse.sparray)) if is_converted else cls
    if not all(type(x) is np.ndarray for x in parts):
        return Sparse(own, shape, tuple(parts))
    is_coo = cls.__name__.startswith("coo")
    given = (parts[0], tuple(parts[-len(shape) :])) if is_coo else tuple(parts)
    return cls(own(given, shape=shape))


class Sparse(adoption.StandIn):
    """What it cannot do is left to SciPy, if it has a `source`: a matrix whose values are known."""

    __array_ufunc__ = None

    def __init__(
        self, cls: type, shape: Shape, parts: Sequence[Array] | None = None, source: object = None
    ) -> None:
        vars(self).update(_cls=cls, _shape=shape, _given=parts, _source=source)

    @staticmethod
    def of(matrix: Matrix) -> "Sparse":
        current().recording.outside.expose(matrix)
        return Sparse(type(matrix), matrix.shape, source=matrix)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._cls

    def __nbx_type__(self) -> object:
        return self._cls((1, 1)) if self._source is None else self._source

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise Fallback("it gives NumPy a sparse matrix in the place of an array")

    def original(self) -> object:
        return self._source

    def real(self) -> Matrix:
        """A library that is handed the stand-in itself meets its refusals."""
        try:
            return self._real("")
        except UnsupportedError:
            return self

    def _real(self, name: str) -> Matrix:
        source = self._source
        if source is None or (self.format in _TRANSPOSED and any(map(_is_changed, self._parts))):
            raise UnsupportedError(
                f"nbx cannot compile {name} for a sparse matrix that is passed in or computed; "
                "it has products with dense arrays, `.T`, scaling, `toarray`, `diagonal` and `sum`"
            )
        current().recording.outside.expose_whole(source)
        return source

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        names = ("data", "row", "col") if self.format == "coo" else ("data", "indices", "indptr")
        if name in names and self.format in _TRANSPOSED:
            return self._parts[names.index(name)]
        vars(self).pop("_as_csr", None)  # A method may change it.
        return getattr(self._real(f"`.{name}`"), name)

    def __setattr__(self, name: str, value: object) -> None:
        if name == "data" and value is self.data:
            return  # As after `A.data *= 2`.
        self._require_own()
        purity.check_store(self, is_item=False)
        if not hasattr(real := self._real(f"setting `.{name}`"), name):
            raise Fallback("it gives a sparse matrix a new attribute")
        setattr(real, name, adoption.real(value))

    def _require_own(self) -> None:
        if self._source is not None and self._source in current().recording.outside:
            raise Fallback("it changes a sparse matrix that is outside it")

    @property
    def format(self) -> str:
        return self._cls.__name__[:3]

    @property
    def shape(self) -> Shape:
        return self._shape if self._source is None else self._source.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self._parts[0].dtype

    @property
    def nnz(self) -> int:
        return self._real("`.nnz`").nnz if self.format in _CONVERTED else len(self._parts[0])

    @property
    def _is_array(self) -> bool:
        return issubclass(self._cls, sparse.sparray)

    @property
    def _layout(self) -> str:
        return "csr" if self.format in _CONVERTED else self.format

    @property
    def _parts(self) -> Parts:
        if self._source is None:
            return self._given
        matrix = self._as_csr if self.format in _CONVERTED else self._source
        return tuple(map(adoption.adopt, _parts(matrix)))

    @functools.cached_property
    def _as_csr(self) -> Matrix:
        return self.real().tocsr()

    def _entries(self) -> tuple[Tracer, Tracer, Tracer]:
        """The values, rows and columns."""
        if self.ndim != 2:
            raise UnsupportedError("nbx takes sparse arrays of two dimensions only")
        data, first, second = self._parts
        if self._layout == "coo":
            return data, first, second
        major = tracer.array(segments.segment_numbers(second.value, len(data)))
        return (data, major, first) if self._layout == "csr" else (data, first, major)

    def _is_known(self, *others: object) -> bool:
        """Whether SciPy can work on it for nothing, with no values to be watched."""
        is_own = self._source is not None and self._source not in current().recording.outside
        return is_own and adoption.is_known((*self._parts, *others))

    # What is compiled

    def transpose(self, axes: None = None, copy: bool = False) -> "Sparse":
        if axes is not None or copy or self._is_known() or self.format in _CONVERTED:
            return adoption.adopt(self._real("these options of `transpose`").transpose(axes, copy))
        data, first, second = self._parts
        parts = (data, second, first) if self.format == "coo" else (data, first, second)
        cls = _class(_TRANSPOSED[self.format], self._is_array)
        return Derived(cls, self.shape[::-1], parts, lambda name: self._real(name).T)

    @property
    def T(self) -> "Sparse":
        return self.transpose()

    def _product(self, x: Tracer) -> Tracer:
        data, rows, columns = self._entries()
        if x.ndim not in (1, 2) or len(x) != self.shape[1]:
            raise ShapeError(f"a sparse matrix of shape {self.shape} cannot multiply {x.shape}")
        dtype = _upcast(data.dtype, x.dtype)
        picked = tracer.array(indexed.gather(x.value, [columns.value])).astype(dtype)
        terms = convert.value((data if x.ndim == 1 else data[:, None]).astype(dtype) * picked)
        if self._layout == "csr":
            return tracer.array(segments.segment_sum(terms, self._parts[2].value))
        zeros = full((self.shape[0], *x.shape[1:]), 0, dtype)
        return tracer.array(indexed.scatter(zeros, [rows.value], terms, combine="add"))

    def __matmul__(self, other: object) -> Array | Matrix:
        if sparse.issparse(other):
            return _by_scipy(operator.matmul, self, other)
        return self._product(convert.asarray(other))

    def __rmatmul__(self, other: object) -> Array | Matrix:
        if sparse.issparse(other):
            return _by_scipy(operator.matmul, other, self)
        return (self.T @ convert.asarray(other).T).T

    def dot(self, other: object) -> "Array | Sparse":
        return self * other if _is_number(other) else self @ other

    def _scaled(self, function: Function, *numbers: Numeric) -> "Sparse":
        if self._is_known(*numbers) or (self.format in _CONVERTED and adoption.is_known(numbers)):
            return _by_scipy(function, self, *numbers)
        data, first, second = self._parts
        parts = (convert.asarray(function(data, *numbers)), first.copy(), second.copy())
        cls = _class(self._layout, self._is_array)
        return Derived(
            cls, self.shape, parts, lambda name: _by_scipy(function, self, *numbers)._real(name)
        )

    def __mul__(self, other: object) -> "Array | Sparse":
        if _is_number(other):
            return self._scaled(operator.mul, other)
        return _by_scipy(operator.mul, self, other) if self._is_array else self @ other

    def __rmul__(self, other: object) -> "Array | Sparse":
        return self * other if _is_number(other) or self._is_array else self.__rmatmul__(other)

    def __neg__(self) -> "Sparse":
        return self._scaled(operator.neg)

    def toarray(self, order: str | None = None, out: MaybeArray = None) -> Array:
        if order or out is not None:
            raise UnsupportedError("nbx does not support order= or out= in `toarray`")
        data, rows, columns = self._entries()
        zeros = full(self.shape, 0, data.dtype)
        found = indexed.scatter(zeros, [rows.value, columns.value], data.value, combine="add")
        return tracer.array(found, (1, 0) if self.format == "csc" else None)

    def diagonal(self, k: int = 0) -> Array:
        data, rows, columns = self._entries()
        size = max(0, min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0)))
        terms = convert.value(np.where(columns - rows == k, data, data.dtype.type(0)))
        zeros, places = full((size,), 0, data.dtype), rows if k >= 0 else columns
        return tracer.array(indexed.scatter(zeros, [places.value], terms, combine="add"))

    def sum(
        self, axis: int | None = None, dtype: DTypeLike = None, out: MaybeArray = None
    ) -> Array:
        if dtype is not None or out is not None:
            raise UnsupportedError("nbx does not support dtype= or out= in a sparse matrix's `sum`")
        if axis is None:
            return self._parts[0].sum()
        if not self._is_array:
            return self._real("`sum` along an axis, which gives an np.matrix,").sum(axis)
        matrix = self if convert.axis(axis, 2) else self.T
        return matrix @ np.ones(matrix.shape[1], np.zeros(0, self.dtype).sum().dtype)


class Derived(Sparse):
    """A transpose or a multiple. SciPy can `derive` it too, if it can have the original."""

    def __init__(self, cls: type, shape: Shape, parts: Parts, derive: Function) -> None:
        super().__init__(cls, shape, parts)
        vars(self).update(_derive=derive)

    def _real(self, name: str) -> Matrix:
        return super()._real(name) if any(map(_is_changed, self._parts)) else self._derive(name)


def _is_changed(x: Tracer) -> bool:
    return x.storage.is_written and not (x.storage.is_known and x.storage.is_own)


def _is_number(x: object) -> TypeGuard[Numeric]:
    return is_scalar(x) or (type(x) is Tracer and not x.ndim)


def _upcast(*dtypes: np.dtype) -> np.dtype:
    common = np.result_type(*dtypes)
    return np.dtype(np.float32) if common == np.float16 else common


def _by_scipy(function: Function, *operands: Any) -> Any:
    given = (x._real(f"`{function.__name__}`") if type(x) in _OWN else x for x in operands)
    return adoption.call_on_real(function, [*given], {})


def _forwarded(function: Function, is_reflected: bool = False) -> Function:
    return lambda *args: _by_scipy(function, *(args[::-1] if is_reflected else args))


def _in_place(function: Function) -> Function:
    def method(self: Sparse, *args: object) -> object:
        self._require_own()
        return _by_scipy(function, self, *args)

    return method


_OWN = (Sparse, Derived)

for _name in "add sub truediv pow".split():
    setattr(Sparse, f"__r{_name}__", _forwarded(getattr(operator, _name), is_reflected=True))
for _name in "add sub truediv pow lt le gt ge eq ne abs contains getitem".split():
    setattr(Sparse, f"__{_name}__", _forwarded(getattr(operator, _name)))
for _name in "setitem imul itruediv".split():
    setattr(Sparse, f"__{_name}__", _in_place(getattr(operator, _name)))
for _builtin in (bool, dir, hash, iter, round):
    setattr(Sparse, f"__{_builtin.__name__}__", _forwarded(_builtin))


def _constructor(
    cls: type, arg1: object, shape: MaybeArray = None, dtype: DTypeLike = None
) -> Sparse:
    """From traced arrays. The indices are checked, since no kernel would mind bad ones."""
    is_coo = cls.__name__.startswith("coo")
    if shape is None or type(arg1) is not tuple or len(arg1) != 3 - is_coo:
        form = "(data, (rows, columns))" if is_coo else "(data, indices, indptr)"
        raise UnsupportedError(f"nbx makes a traced {cls.__name__} only from {form} and shape=")
    sizes = convert.shape(shape)
    data, first, second = map(convert.asarray, (arg1[0], *arg1[1]) if is_coo else arg1)
    none = np.zeros(0, data.dtype)  # SciPy says which dtypes it takes.
    cls((none, ([], [])) if is_coo else (none, [], [0, 0]), (1, 1), dtype)
    major, minor = sizes[::-1] if cls.__name__.startswith("csc") else sizes
    if (first.shape, second.shape) != (data.shape, data.shape if is_coo else (major + 1,)):
        raise ShapeError(f"the arrays of a {cls.__name__} do not fit each other, or its shape")
    faults = [(first < 0) | (first >= (major if is_coo else minor))]
    if is_coo:
        faults.append((second < 0) | (second >= minor))
    else:
        faults += [second[0] != 0, second[-1] != len(data), second[1:] < second[:-1]]
    for fault in faults:
        convert.check(fault, ArgumentError, "a sparse index is out of range")
    return Sparse(cls, sizes, (data if dtype is None else data.astype(dtype), first, second))


for _cls in _OWN:
    trees.register(_cls, lambda x: (x._parts, (x._cls, x.shape)), _assembled)
for _is_array in (False, True):
    for _layout in (*_TRANSPOSED, *_CONVERTED):
        adoption.STAND_INS[_class(_layout, _is_array)] = Sparse.of
    for _cls in (_class(layout, _is_array) for layout in _TRANSPOSED):
        trees.register(_cls, lambda x: (_parts(x), (type(x), x.shape)), _assembled)
        implements(_cls)(functools.partial(_constructor, _cls))
