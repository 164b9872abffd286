"""The kernels and control flow, as users call them: inside a trace or on real arrays."""

from nbx.library.lax import contraction, control, conv, folds
from nbx.transforms import plain
from nbx.transforms.eager import compiled

associative_scan = compiled(folds.associative_scan, "elems")
broadcasted_iota = compiled(folds.broadcasted_iota)
conv_general_dilated = compiled(conv.conv_general_dilated, "lhs", "rhs")
conv_transpose = compiled(conv.conv_transpose, "lhs", "rhs")
dot_general = compiled(contraction.dot_general, "lhs", "rhs")
reduce = compiled(folds.reduce, "operands")
reduce_window = compiled(folds.reduce_window, "operand")

cond = compiled(control.cond, "pred", "operand", "operands", plain=plain.cond)
fori_loop = compiled(control.fori_loop, "lower", "upper", "init_val", plain=plain.fori_loop)
scan = compiled(control.scan, "xs", "init", plain=plain.scan)
switch = compiled(control.switch, "index", "operand", "operands", plain=plain.switch)
while_loop = compiled(control.while_loop, "init_val", plain=plain.while_loop)
