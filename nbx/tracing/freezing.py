"""Python sometimes needs a value that the trace has made a traced one, though it need not have.

It may depend on outside arrays or scalar arguments, or come from a joined branch or a rolled loop.
Those are then frozen, and the function is traced again: with the data as constants, the branch
split, or the loop unrolled.
"""

import dis
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import field
from types import TracebackType
from typing import NamedTuple, NoReturn

import numpy as np

from nbx.errors import ArgumentError, Location, UnsupportedError, is_users, user_location
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Value, nodes_behind
from nbx.ops.elementwise import scalar_constant
from nbx.tracing.trace import SideTable, Site, current
from nbx.tracing.unwinding import Retrace, Unwind

FRAMES = "frames"
"""Once this is frozen, every function runs whole: no branch joins, and no loop is rolled."""

VARIABLES = "variables"
"""Once this is frozen, all that the function reads from outside is constant, and text is real."""

COPIES = "copies"
"""Once this is frozen, a name for one of several older arrays is a choice, and no longer a copy."""

ORIGINS = "origins"
"""Once this is frozen, a joined array keeps track of which of the caller's arrays it is."""

FORMS = "forms"
"""Once this is frozen, Python takes a loop's first steps that change an order or a class."""

OVERHANGS = "overhangs"
"""Once this is frozen, a slice such as `x[i : i + 3]` must lie within its axis, even in a loop."""

_NEEDED = "Python needs a value that a branch or a loop decides, as for a shape, a key or text"
_SHORT_LOOP = 256
# What an operation may raise just because it was given a traced value for a real one.
_ARTEFACTS = (TypeError, AttributeError, OverflowError, RecursionError, ArgumentError)


class Fold(NamedTuple):
    """Says of a value that it is known, once its site is frozen, if its sources are."""

    site: Site
    sources: Sequence[Value]
    steps: int | None  # Of a loop.


@dataclass
class Speculation(SideTable):
    """The ways in which the trace has departed from what plain Python would do."""

    # The values that joined branches and rolled loops have made, and whether there is any such.
    folds: dict[Value, Fold] = field(default_factory=dict)
    is_folded: bool = False
    # Whether a `while` on the data was rolled, of which splitting could have found the steps.
    has_open_loop: bool = False
    # The sites that have made a float of an int, or an int of a bool, to match another path.
    widened: set[Site] = field(default_factory=set)
    # The branches that have been joined.
    joined: set[Site] = field(default_factory=set)
    # How many sides of branches, and bodies of loops, have been traced.
    trials: int = 0
    # Whether a branch is now being split.
    is_splitting: bool = False
    # Whether some `x[i : i + n]` has been given a live length, since it may pass the end.
    has_overhangs: bool = False
    # The size of the trace when Python last needed a value that no freezing could give.
    refused_at: int | None = None


class Decline(Unwind):
    """Gives up the trial of the innermost branch or loop, or of all that are within `site`.

    A loop's reason `may_pass` once Python has taken a step.
    """

    def __init__(
        self,
        reason: str,
        location: Location | None = None,
        site: Site | None = None,
        may_pass: bool = False,
    ) -> None:
        self.reason, self.location = reason, location or user_location()
        self.site, self.may_pass = site, may_pass


def fold(x: Value, site: Site, sources: Sequence[Value], steps: int | None = None) -> None:
    recording = current().recording
    if site not in recording.frozen and scalar_constant(x) is None:
        Speculation.current().folds[x] = Fold(site, sources, steps)


def attempt(*values: Value, scalars: bool = False, sites: bool = True) -> None:
    """Starts again, if freezing would make these values known. Otherwise returns."""
    recording = current().recording
    causes = _scalar_causes() if scalars else _list_causes()
    causes |= {
        value: frozenset({id(owner)})
        for value, (owner, span) in recording.borrowed.items()
        if isinstance(span, np.ndarray)
    }
    causes |= {
        value: frozenset({cause})
        for value, (slot, cause) in recording.fetched.items()
        if cause and isinstance(recording.tape.values[slot.number], np.ndarray)
    }
    if causes or (sites and Speculation.current().is_folded):
        _freeze(needs := _needs(values, causes, lambda _: sites))
        if scalars and needs is None and not Speculation.current().has_open_loop:
            Speculation.current().refused_at = recording.size


def unfold(*values: Value, is_costly: bool = False) -> None:
    """The same, for values that need not be known, but that Python would treat differently.

    Where that seldom matters, it `is_costly`, and then only short loops are unrolled.
    """

    def may_undo(fold: Fold) -> bool:
        return not is_costly or (fold.steps is not None and fold.steps <= _SHORT_LOOP)

    if Speculation.current().folds:
        _freeze(_needs(values, dict.fromkeys(_scalar_causes(), frozenset()), may_undo))


def freeze(things: Iterable[object]) -> None:
    """Starts again with these frozen, unless they are already."""
    _freeze(set(things))


def sites_behind(x: Value) -> set[Site]:
    folds = Speculation.current().folds
    values = (x, *(y for node in nodes_behind([x]) for y in node.operands))
    return {folds[y].site for y in values if y in folds}


def is_foreseen(x: Value, site: Site) -> bool:
    """Whether it would be known with just this loop unrolled."""
    scalars = dict.fromkeys(_scalar_causes(), frozenset[object]())
    return _needs([x], scalars, lambda fold: fold.site == site) is not None


def _scalar_causes() -> dict[Value, frozenset[object]]:
    recording = current().recording
    tape = recording.tape
    causes: dict[Value, frozenset[object]] = {
        value: tape.causes(slot) for slot, value in tape.feeds.items()
    }
    return causes | _list_causes()


def _list_causes() -> dict[Value, frozenset[object]]:
    return {value: frozenset({slot}) for value, slot in current().recording.lists.items()}


def _needs(
    values: Iterable[Value],
    causes: dict[Value, frozenset[object]],
    may_undo: Callable[[Fold], bool],
) -> set[object] | None:
    """What must be frozen for the values to be known. None if nothing would do."""
    folds, needs = Speculation.current().folds, set[object]()
    waiting = list(seen := set(values))
    while waiting:
        if (found := folds.get(x := waiting.pop())) and may_undo(found):
            needs.add(found.site)
            new = set(found.sources) - seen
        elif x.node:
            new = set(x.node.operands) - seen
        elif x in causes:
            needs |= causes[x]
            continue
        else:
            return None
        seen |= new
        waiting += new
    return needs


def _freeze(needs: set[object] | None, reason: str = _NEEDED) -> None:
    """Sites go first, since without them less may be needed."""
    if not (new := (needs or set()) - current().recording.frozen):
        return
    sites = {x for x in new if type(x) is Site}
    if on_trial := [site for site in _on_trial() if site in sites]:
        raise Decline(reason, site=on_trial[-1])
    current().recording.frozen |= sites or new
    raise Retrace(f"{reason}\n  at {user_location()}") if sites else Retrace


def _on_trial() -> Iterator[Site]:
    region = current().region
    while region:
        yield region.site
        region = region.parent


def give_up(site: Site, reason: str) -> NoReturn:
    """For what a join or a rolled loop has left, and has turned out not to be enough."""
    if site in _on_trial():
        raise Decline(reason, site=site, may_pass=True)
    _freeze({site}, reason)
    raise UnsupportedError(reason, site.location)


def is_artefact(error: BaseException) -> bool:
    """Whether plain Python might not have raised it."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    is_genuine = last is None or (is_users(last.tb_frame) and _is_raise(last))
    return isinstance(error, _ARTEFACTS) and not is_genuine


def _is_raise(place: TracebackType) -> bool:
    return place.tb_frame.f_code.co_code[place.tb_lasti] == dis.opmap["RAISE_VARARGS"]


def has_frames() -> bool:
    return FRAMES not in current().recording.frozen
