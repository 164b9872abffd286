"""Objects of NumPy's and SciPy's that keep an array, such as a masked array or an interpolator.

Their code reads the array's real memory, which has none of what the trace has written to it.
"""

import gc
import types
from collections.abc import Iterable, Iterator

import numpy as np

from nbx.tracing import adoption
from nbx.tracing.python import changes
from nbx.tracing.python.provenance import package_of
from nbx.tracing.trace import current
from nbx.tracing.unwinding import Fallback
from nbx.tracing.views import host_arrays
from nbx.tracing.views.storage import Memory

# What these hold is adopted as it is fetched, or is no data.
_HARMLESS = (tuple, dict, np.generic, np.dtype, np.ufunc, np.recarray, type(np.sum))
_CODE = (type, types.ModuleType, types.FunctionType, types.FrameType)


def _is_holder(cls: type) -> bool:
    if cls in host_arrays.ARRAYS or cls in adoption.STAND_INS or issubclass(cls, _HARMLESS):
        return False
    return issubclass(cls, np.ndarray) or package_of(cls.__module__) in ("numpy", "scipy")


def _reached(holder: object) -> Iterator[object]:
    """The collector sees into no array."""
    waiting, seen = [holder], {}
    while waiting:
        cls = type(x := waiting.pop())
        if id(x) in seen or issubclass(cls, _CODE) or package_of(cls.__module__) == "nbx":
            continue
        seen[id(x)] = x
        waiting += x.iters if cls is np.broadcast else gc.get_referents(x)  # type: ignore[attr-defined]
        yield x


def _owners(reached: Iterable[object]) -> list[np.ndarray]:
    """Of the memory of the arrays among these."""
    found = (x for x in reached if issubclass(type(x), np.ndarray | np.flatiter))
    return list(map(host_arrays.owner, found))  # type: ignore[arg-type]


def _require_unwritten(holder: object, arrays: Iterable[np.ndarray]) -> None:
    for storage in map(Memory.current().storages.get, map(id, arrays)):
        if storage and storage.is_written and not storage.is_known:
            name = type(holder).__name__
            raise Fallback(f"it uses a {name} after a write to an array that the {name} keeps")


def require_current(*used: object) -> None:
    """For whatever a library is about to look into."""
    for x in used:
        if _is_holder(type(x)):
            _require_unwritten(x, _owners(_reached(x)))


def show(x: object) -> None:
    """Python's own code is about to read it, so it must be current now and on each later call."""
    current().recording.outside.hand_over(x)
    require_current(x)


def require_own(changed: object) -> None:
    """For a store. A trace could not undo all that the class's own code then does."""
    is_numpys = _is_holder(type(changed)) or isinstance(changed, np.recarray)
    if is_numpys and changed in current().recording.outside:
        raise Fallback(f"it changes a {type(changed).__name__} that is outside it")


def require_unchanged(shown: object) -> None:
    """For an object whose text is made as the program runs, before the call's stores are made."""
    cls = type(shown)
    if cls.__repr__ is object.__repr__ and cls.__str__ is object.__str__:
        return
    _require_unwritten(shown, _owners(reached := list(_reached(shown))))
    growing = current().recording.outside.growing
    changed = {id(place.owner) for place in changes.since({})} | growing.keys()
    if not changed.isdisjoint(map(id, reached)):
        raise Fallback(f"it makes text of a {cls.__name__} that holds what it has changed")


def items(x: Iterable[object]) -> Iterable[object]:
    """For a loop over `x`, whose body may write to the items that are to come."""
    if not (_is_holder(type(x)) and (arrays := _owners(_reached(x)))):
        return x

    def checked() -> Iterator[object]:
        for item in x:
            _require_unwritten(x, arrays)
            yield item

    return checked()
