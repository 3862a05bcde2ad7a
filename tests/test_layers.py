import ast
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
NETWORK = {"socket", "ssl", "http", "urllib.request", "aiohttp", "httpx", "requests", "openai"}


def imports_of(file, walk=ast.walk):
    found = set()
    for node in walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            found |= {f"{node.module}.{alias.name}" for alias in node.names}
    return found


def imports(folder, walk=ast.walk):
    found = {name for file in (ROOT / folder).rglob("*.py") for name in imports_of(file, walk)}
    assert found
    return found


@pytest.mark.parametrize(
    ("folder", "unknown"),
    [
        ("rubric", {"harvey_lab", "lab_tools", "verifiers", "docker", *NETWORK}),
        ("tools", {"harvey_lab", "lab_rubric", "verifiers", *NETWORK}),
        ("sandbox_image", {"harvey_lab", "lab_rubric", "lab_tools", "verifiers", *NETWORK}),
    ],
)
def test_imports_run_one_way(folder, unknown):
    assert {name for name in imports(folder) if any(f"{name}.".startswith(f"{other}.") for other in unknown)} == set()


def test_the_tool_server_starts_on_the_standard_library_alone():
    at_start = {name.partition(".")[0] for name in imports("tools", walk=ast.iter_child_nodes)}
    assert at_start <= {*sys.stdlib_module_names, "lab_tools", "parse_doc"}


LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"runs", "analysis"},
    {"reports"},
    {"trainers", "plugin"},
    {"rollout"},
    {"scoring"},
    {"sandboxes"},
    {"tasks"},
    {"records"},
    {"cache"},
    {"settings"},
    {"models"},
    {"errors", "files", "sandbox_names", "verifiers_internals"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


@pytest.fixture(scope="module")
def graph():
    """Each module of the host's packages, and those of them that it imports anywhere, even only for types."""
    files = {
        ".".join(file.relative_to(ROOT / home).with_suffix("").parts).removesuffix(".__init__"): file
        for home in ("rubric", "environment")
        for file in (ROOT / home).rglob("*.py")
        if "samples" not in file.parts
    }
    return {
        name: {each if each in files else each.rpartition(".")[0] for each in imports_of(file)} & files.keys()
        for name, file in files.items()
    }


def test_no_modules_import_each_other_in_a_circle(graph):
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)


def test_each_layer_imports_only_those_below_it(graph):
    def depth(module):
        return DEPTH[[*module.split("."), "__init__"][1]]

    ours = {name for name in graph if name.partition(".")[0] == "harvey_lab"}
    assert [(name, other) for name in ours for other in graph[name] & ours if depth(other) < depth(name)] == []


def test_only_one_module_reaches_into_verifiers():
    inside = {
        file.name
        for file in (ROOT / "environment").rglob("*.py")
        if any(name.startswith("verifiers.") and name != "verifiers.v1" for name in imports_of(file))
    }
    assert inside == {"verifiers_internals.py"}
