"""NumPy's functions on arrays with a live length, and those that make such arrays."""
