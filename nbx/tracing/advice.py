"""What to write instead, for the errors that have a mechanical fix."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager

from nbx.errors import Location, TracerError, user_location

AT = (
    "`.at[...]` is JAX's. Write to the array as in NumPy, which is done in place where it can be: "
    "y = x.copy(), then y[i] = v for `.set`, or np.add.at(y, i, v) for `.add`"
)


def callback(name: str, location: Location | None = None) -> str:
    """The user's own call of a function, as a callback."""
    call = _call_of(name.rpartition(".")[2], location or user_location())
    parts = [name, "..."] if not call else map(ast.unparse, [call.func, *call.args, *call.keywords])
    function, *arguments = parts
    line = f"nbx.pure_callback({', '.join([function, 'like', *arguments])})"
    return (
        f"To run it in Python, write\n\n    {line}\n\n"
        "where `like` is an array, or a nbx.ShapeDtypeStruct(shape, dtype), for each result"
    )


def _call_of(name: str, location: Location | None) -> ast.Call | None:
    source = location.source if location else ""
    for text in (source, f"{source} pass"):  # It may be the head of a block.
        try:
            calls = [x for x in ast.walk(ast.parse(text)) if isinstance(x, ast.Call)]
        except (SyntaxError, ValueError):
            continue
        return next((x for x in calls if ast.unparse(x.func).rpartition(".")[2] == name), None)
    return None


@contextmanager
def calling(function: object) -> Iterator[None]:
    """Round a call of a library that nbx knows nothing of, and that may ask for the data."""
    location = user_location()
    try:
        yield
    except TracerError as error:
        name = getattr(function, "__name__", type(function).__name__)
        raise TracerError(
            f"nbx cannot compile {name}, which needs the data of a traced array. "
            f"{callback(name, location)}",
            location,
        ) from error
