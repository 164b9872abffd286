"""Indexing and ufuncs, on which the rest of NumPy's functions are built."""
