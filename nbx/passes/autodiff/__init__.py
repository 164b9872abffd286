"""Forward and reverse mode, and the derivative rules that are written with them."""

from nbx.passes.autodiff import fold_rules, loop_rules, matrix_rules, update_rules  # noqa: F401
