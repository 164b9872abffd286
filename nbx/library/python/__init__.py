"""Python's own functions and operators, on traced scalars."""

from nbx.library.python import arithmetic, builtins, maths, tables  # noqa: F401
