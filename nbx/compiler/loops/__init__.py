"""Finds the loops whose steps are independent, and takes needless checks out of the rest."""
