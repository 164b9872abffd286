"""Pickles a transformed function: by name if it can be imported, and otherwise by value."""

import io
import operator
import sys

import cloudpickle


def importable_name(function: object) -> str | None:
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    try:
        found = operator.attrgetter(name)(sys.modules[module])
    except (KeyError, AttributeError):
        return None
    return name if found is function and module != "__main__" else None


class _Pickler(cloudpickle.Pickler):
    """Plain pickle cannot take the inner function, since its name leads to the wrapper."""

    def reducer_override(self, obj: object) -> object:
        if (by_value := getattr(type(obj), "_by_value", None)) and not importable_name(obj):
            return by_value(obj)
        return super().reducer_override(obj)


def reduce(function: object) -> str | tuple[object, ...]:
    if name := importable_name(function):
        return name
    _Pickler(stream := io.BytesIO()).dump(function)
    return cloudpickle.loads, (stream.getvalue(),)
