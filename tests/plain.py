"""nbx's control flow, written as plain Python."""

import numpy as np
import optree


def cond(pred, true_fun, false_fun, *operands):
    return (true_fun if pred else false_fun)(*operands)


def switch(index, branches, *operands):
    return branches[min(max(index, 0), len(branches) - 1)](*operands)


def while_loop(cond_fun, body_fun, state):
    while cond_fun(state):
        state = body_fun(state)
    return state


def fori_loop(lower, upper, body_fun, state):
    for i in range(lower, upper):
        state = body_fun(i, state)
    return state


def _stack(rows):
    return optree.tree_map(lambda *leaves: np.stack(leaves), *rows)


def _row(tree, n):
    return optree.tree_map(lambda x: x[n], tree)


def scan(f, carry, xs=None, length=None, reverse=False):
    order = range(length or len(optree.tree_leaves(xs)[0]))[:: -1 if reverse else 1]
    ys = {}
    for n in order:
        carry, ys[n] = f(carry, _row(xs, n))
    return carry, _stack([ys[n] for n in sorted(ys)])


def vmap(f):
    def mapped(*args):
        return _stack([f(*_row(args, n)) for n in range(len(optree.tree_leaves(args)[0]))])

    return mapped


def as_floats(tree):
    """In Python, whether a result is an int or a float can depend on the path taken."""
    return optree.tree_map(lambda x: np.asarray(x, float), tree)
