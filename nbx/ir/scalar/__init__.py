"""NumPy's scalar semantics, written once in loop IR expressions for every target."""
