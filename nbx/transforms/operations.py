"""The kernels and control flow, as users call them: inside a trace or on real arrays."""

from nbx.library.lax import contraction, control, conv, folds
from nbx.transforms.eager import compiled

associative_scan = compiled(folds.associative_scan, "elems")
broadcasted_iota = compiled(folds.broadcasted_iota)
conv_general_dilated = compiled(conv.conv_general_dilated, "lhs", "rhs")
conv_transpose = compiled(conv.conv_transpose, "lhs", "rhs")
dot_general = compiled(contraction.dot_general, "lhs", "rhs")
reduce = compiled(folds.reduce, "operands")
reduce_window = compiled(folds.reduce_window, "operand")

cond = compiled(control.cond, "pred", "operand", state="operands")
fori_loop = compiled(control.fori_loop, "lower", "upper", state="init_val")
scan = compiled(control.scan, "xs", state="init")
switch = compiled(control.switch, "index", "operand", state="operands")
while_loop = compiled(control.while_loop, state="init_val")
