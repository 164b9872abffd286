"""Follows the user's Python: what it calls, and what it reads and changes outside itself."""
