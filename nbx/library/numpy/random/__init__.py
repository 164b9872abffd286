"""`numpy.random`, with the very numbers that NumPy would draw."""

from nbx.library.numpy.random import constructors, distributions, generators, picks

__all__ = ["constructors", "distributions", "generators", "picks"]
