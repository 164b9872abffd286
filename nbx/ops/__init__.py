"""The primitives of the array graph, each with its shape, batching and per-element rules."""

from nbx.ops import adjoints, slopes  # noqa: F401
