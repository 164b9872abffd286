from graphlib import TopologicalSorter

import pytest

grimp = pytest.importorskip("grimp")


def test_no_file_imports_itself_by_any_route():
    """Imports inside functions count, and so do those that are only for annotations."""
    graph = grimp.build_graph("nbx", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 100
