"""The primitives of the array graph, each with its shape, batching and per-element rules."""
