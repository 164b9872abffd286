import ast
from pathlib import Path

import nbx

LAYERS = [
    "errors",
    "ir",
    "ops",
    "tracing",
    "targets",
    "kernels",
    "compiler",
    "transforms",
    "__init__",
    "selftest",
    "__main__",
]
ROOT = Path(nbx.__file__).parent


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_a_layer_imports_only_from_those_before_it():
    for path in ROOT.rglob("*.py"):
        own = LAYERS.index(path.relative_to(ROOT).parts[0].removesuffix(".py"))
        for package, *inner in (name.split(".") for name in imports(path)):
            assert package != "nbx" or LAYERS.index(inner[0]) <= own, f"{path} imports {inner}"
