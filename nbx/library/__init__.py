"""Other people's functions, as compositions of primitives. Importing it fills the registry."""

from nbx.library import numba, numpy, python, scipy  # noqa: F401
