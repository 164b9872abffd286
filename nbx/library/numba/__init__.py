"""Functions that users have compiled with Numba. The rest loads once Numba has been imported."""

from nbx.tracing import dispatch

dispatch.OPTIONAL["numba"] = f"{__name__}.helpers"
