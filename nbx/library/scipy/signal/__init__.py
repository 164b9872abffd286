"""`scipy.signal`."""

from nbx.library.scipy.signal import convolution, recursive, trends  # noqa: F401
