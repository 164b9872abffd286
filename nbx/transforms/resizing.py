"""Serves a new batch size with neither a trace nor a schedule.

The function is traced and scheduled once more at a size that it has had, with that size `Symbolic`.
If the very same program comes out, the record gives the numbers of the program for every size that
would take the same decisions. So a call gets the machine code and the tasks that a trace of its
own would have given it, whichever sizes came before.
"""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterator, Mapping
from typing import NamedTuple

from nbx.compiler.program import Numbers
from nbx.tracing.unwinding import Unwind
from nbx.transforms.shortcut import Shortcut
from nbx.transforms.staging import Staged
from nbx.transforms.symbolic import Pinned, Record

# Each attempt takes about as long as two traces, so they stop unless they are repaid.
_FIRST_CREDIT, _FAILURE = 16, 6

Sizes = tuple[int, ...]
"""The length of each array's first axis."""

Retrace = Callable[[Staged, dict[int, int]], Staged | None]
"""Traces the call with other lengths for some arrays, if its scalars suit the given trace."""


class _Model(NamedTuple):
    """A real trace, and for each set of arrays that have been taken to be the batch, its record."""

    sizes: Sizes
    shortcut: Shortcut
    code: Hashable
    records: dict[tuple[int, ...], Callable[[int], Numbers | None] | None]

    def batch(self, sizes: Sizes) -> tuple[int, ...]:
        """The arrays whose lengths differ, if they all do so alike."""
        pairs = enumerate(zip(self.sizes, sizes, strict=True))
        changes = {n: (old, new) for n, (old, new) in pairs if old != new}
        kinds = set(changes.values())
        # An array with fewer than two rows has other flags and strides.
        return tuple(changes) if len(kinds) == 1 and min(kinds.pop()) > 1 else ()


class Resizer:
    def __init__(self) -> None:
        self._models: dict[Hashable, dict[Staged, _Model]] = {}
        self._credit = _FIRST_CREDIT

    def offer(self, signature: tuple[object, ...], staged: Staged, shortcut: Shortcut) -> None:
        family, sizes = _split(signature)
        model = _Model(sizes, shortcut, staged.program.addresses, {})
        self._models.setdefault(family, {}).setdefault(staged, model)

    def keep(self, alive: Container[Staged]) -> None:
        kept = {
            family: {x: model for x, model in models.copy().items() if x in alive}
            for family, models in self._models.copy().items()
        }
        self._models = {family: models for family, models in kept.items() if models}

    def shortcuts(self, signature: tuple[object, ...], retrace: Retrace) -> Iterator[Shortcut]:
        """Those that may serve a call. It makes at most one new record."""
        if not self._models:
            return
        family, sizes = _split(signature)
        models = self._models.get(family, {}).copy()
        for staged, model in models.items():
            if model.records and (batch := model.batch(sizes)) in model.records:
                yield from self._resized(staged, model, batch, sizes[batch[0]])
        if self._credit > 0 and (chosen := _most_promising(models, sizes)):
            staged, model = chosen, models[chosen]
            batch = model.batch(sizes)
            model.records[batch] = record = _record(staged, model.sizes, batch, retrace)
            self._credit -= 1 if record else _FAILURE
            yield from self._resized(staged, model, batch, sizes[batch[0]])

    def _resized(
        self, staged: Staged, model: _Model, batch: tuple[int, ...], size: int
    ) -> Iterator[Shortcut]:
        numbers = (record := model.records[batch]) and record(size)
        if numbers and (run := staged.host_runner(numbers)):
            self._credit += 1
            yield model.shortcut.running(run)


def _split(signature: tuple[object, ...]) -> tuple[Hashable, Sizes]:
    """In that of a model, each tuple is the shape of one of the distinct arrays."""
    family = tuple((len(x), x[1:]) if type(x) is tuple else x for x in signature)
    return family, tuple(x[0] if x else 0 for x in signature if type(x) is tuple)


def _most_promising(models: Mapping[Staged, _Model], sizes: Sizes) -> Staged | None:
    """The nearest that has no record, of those whose machine code has served another size too."""
    uses, distances = Counter(model.code for model in models.values()), {}
    for staged, model in models.items():
        if uses[model.code] > 1 and (batch := model.batch(sizes)) and batch not in model.records:
            distances[staged] = abs(sizes[batch[0]] - model.sizes[batch[0]])
    return next((x for x in sorted(distances, key=distances.__getitem__) if x.holds()), None)


def _record(
    model: Staged, sizes: Sizes, batch: tuple[int, ...], retrace: Retrace
) -> Callable[[int], Numbers | None] | None:
    record = Record(size := sizes[batch[0]])
    try:
        if not (staged := retrace(model, dict.fromkeys(batch, record.variable))):  # type: ignore[arg-type]
            return None
        if not (found := staged.new_program().numbers(model.program)):
            return None
        numbers = record.close(found)
    except (Pinned, Exception, Unwind):  # The call's own trace reports any error that is real.
        return None
    finally:
        record.is_open = False
    is_same = staged.is_like(model) and numbers(size) == model.program.numbers()
    return numbers if is_same else None  # type: ignore[return-value]
