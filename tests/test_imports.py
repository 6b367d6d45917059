"""The rules for imports that import-linter's contracts cannot state. Imports in functions and for types count too."""

from graphlib import TopologicalSorter

import grimp
import pytest


@pytest.fixture(scope="module")
def imports():
    graph = grimp.build_graph("gateway", exclude_type_checking_imports=False, cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def test_no_imports_form_a_circle(imports):
    order = list(TopologicalSorter(imports).static_order())  # a CycleError names the modules
    assert order.index("gateway.core.layer") < order.index("gateway.runtime.stack")


def test_only_the_layers_of_a_feature_import_the_model(imports):
    users = {
        module
        for module, imported in imports.items()
        if module.startswith("gateway.features.") and any(each.startswith("gateway.model") for each in imported)
    }
    assert "gateway.features.retry.layer" in users
    assert [module for module in users if not module.endswith((".layer", "_layer"))] == []
