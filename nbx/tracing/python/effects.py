"""Calls a function on containers that are made for it, and sees whether it changes them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nbx.internals.typing import Function, T
from nbx.tracing import trees
from nbx.tracing.frame import heap
from nbx.tracing.frame.sequences import Cursor
from nbx.tracing.python import changes, epilogue, intercept, sinks
from nbx.tracing.python.epilogue import Epilogue
from nbx.tracing.python.places import Items
from nbx.tracing.trace import current
from nbx.tracing.unwinding import Fallback, Unwind


class ChangesArguments(Unwind):
    """The call must be traced with these `containers` themselves, as objects from outside."""

    def __init__(self, containers: Sequence[object]) -> None:
        self.containers = containers


def _run(
    function: Callable[[T], object], tree: T
) -> tuple[object, dict[int, trees.Accessor], list[trees.Accessor]]:
    """The result, where each container was by its id, and where those were that have changed."""
    recording = current().recording
    containers = list(trees.containers(tree, recording.outside.ids))
    recording.outside.note(*{type(x) for _, x in containers})
    given = {
        id(x): place
        for place, x in containers
        if type(x) is not tuple or (x and len(place.steps) > 1)
    }
    containers = [(place, x) for place, x in containers if not isinstance(x, tuple)]
    before = [changes.contents(x) for _, x in containers]
    changes.Given.current().extend(zip((x for _, x in containers), before, strict=True))
    recording.containers.update((id(x), x) for _, x in containers)
    result = function(tree)
    for refusal in recording.refusals:
        raise refusal
    pairs = zip(containers, before, strict=True)
    changed = [place for (place, x), old in pairs if not changes.is_alike(changes.contents(x), old)]
    return result, given, changed


def whole_call(function: Callable[[T], object], tree: T, real: object) -> Epilogue:
    """`tree` has stand-ins for the `real` arguments."""
    recording = current().recording
    result, given, changed = _run(function, tree)
    if changed:
        raise ChangesArguments([place(real) for place in changed])
    sinks.Receivers.current().require_apart()
    made = epilogue.of(result, given)
    stored = {*map(id, recording.changed), *recording.outside.growing}
    if shared := [x for place in given.values() if id(x := place(real)) in stored]:
        raise ChangesArguments(shared)
    return made


def call(function: Function, structure: trees.Structure, leaves: Sequence[object]) -> Any:
    result, _, changed = _run(function, structure.unflatten(leaves))
    if changed:
        raise Fallback("it changes a list, dict or dataclass that a transform has given it")
    return result


def confined(function: Function, /, *args: object, **keywords: object) -> Any:
    """For a function that Python runs once, however often the program will."""
    reached = heap.Heap([function, *trees.flatten((args, keywords))[0]])
    if any(isinstance(x, Iterator) and type(x) is not Cursor for x in reached.objects.values()):
        raise Fallback("a mapped function, a branch or a loop's body can reach an iterator")
    try:
        result = intercept.call(function, *args, **keywords)
    except (Exception, Fallback):
        _require_unchanged(reached)
        raise
    _require_unchanged(reached)
    return result


def _require_unchanged(reached: heap.Heap) -> None:
    if not all(heap.is_alike(now, reached.contents[key]) for key, now in reached.changes().items()):
        reached.restore()
        raise Fallback("a mapped function, a branch or a loop's body changes a value outside it")


def contents(tree: object) -> Items:
    """All that its containers hold, to tell whether a function changes any."""
    return Items(item for _, x in trees.containers(tree) for item in changes.contents(x))
