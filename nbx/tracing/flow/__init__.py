"""Code that is traced apart and joined again: the paths through a function, and `vmap`."""
