"""`scipy.signal`."""

from nbx.library.scipy.signal import convolution, recursive  # noqa: F401
