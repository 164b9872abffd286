"""Code that is traced apart and joined again: branches, loops and `vmap`."""
