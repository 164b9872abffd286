"""Runs the user's functions a block at a time, so that branches join and loops compile once."""
