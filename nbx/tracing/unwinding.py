"""The ways in which a trace is given up. No handler of the user's runs for any of them."""

from collections.abc import Callable
from functools import partial

from nbx.errors import Location, NbxError, UnsupportedError, user_location
from nbx.tracing.journal import Journal


class Unwind(BaseException):
    pass


class Retrace(Unwind):
    """The function is traced again. If a site has been frozen, the argument says why."""


class Abandon(Unwind):
    """Python makes every call, even though this is raised under a test of the data."""


class Misguess(Exception):
    """A program has found that its trace guessed wrongly. The call has changed nothing."""

    def correct(self, journal: Journal) -> None:
        """Mends the guess, so that the call can be made again."""
        raise NotImplementedError


class Fallback(Unwind):
    """Only plain Python can make this call. Under a test of the data, it is a side exit.

    `error` is what Python is expected to raise, as nearly as the trace knows it.
    """

    # Makes the error that stopped the trace, if one did. The error itself would keep arrays alive.
    cause: Callable[[], NbxError] | None = None

    def __init__(
        self, reason: str, location: Location | None = None, error: BaseException | None = None
    ) -> None:
        self.reason, self.location, self.error = reason, location or user_location(), error

    @staticmethod
    def instead_of(error: NbxError) -> "Fallback":
        """For what nbx lacks, and Python has."""
        made = Fallback(error.args[0], error.location)
        made.cause = partial(type(error), error.args[0], error.location)
        return made

    def again(self) -> "Fallback":
        """For a later call."""
        made = Fallback(self.reason, self.location)
        made.cause = self.cause
        return made

    def __str__(self) -> str:
        return self.reason + (f"\n  at {self.location}" if self.location else "")

    def refusal(self) -> BaseException:
        """For work that has no plain form, such as a derivative."""
        if self.cause:
            return self.cause()
        return self.error or UnsupportedError(
            f"nbx cannot compile this function, since {self.reason}; "
            "do that outside it, or through nbx.io_callback",
            self.location,
        )
