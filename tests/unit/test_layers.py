"""Import rules for the package's layers and for the tests. Lazy imports count as imports."""

import ast
import graphlib
import re

from tests.helpers.files import PROJECT_ROOT

LAYERS = [
    "model resources",
    "drift",
    "control",
    "method",
    "loaders",
    "storage",
    "analysis",
    "planning",
    "tables",
    "messages",
    "plots",
    "audit",
    "cronloop",
    "export notebook report cli __main__",
]
LAYER_INDEX_BY_PACKAGE = {
    package: layer_index for layer_index, layer in enumerate(LAYERS) for package in layer.split()
}
CORE_PACKAGES = {"model", "drift", "control", "method"}
FILE_IO_MODULES = {"glob", "gzip", "os", "pathlib", "shutil", "sqlite3", "tempfile"}


def find_module_paths(package):
    paths_by_name = {
        ".".join(path.relative_to(PROJECT_ROOT).with_suffix("").parts): path
        for path in (PROJECT_ROOT / package).rglob("*.py")
    }
    return {name.removesuffix(".__init__"): path for name, path in paths_by_name.items()}


MODULE_PATHS = find_module_paths("cronloop")
TEST_MODULE_PATHS = find_module_paths("tests")


def parse_imports(source, known_modules):
    """Return the modules that `source` imports.

    `from a import b` imports `a.b` if that is in `known_modules`, and otherwise `a`.
    """
    imported_names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            imported_names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            qualified_names = (f"{node.module}.{alias.name}" for alias in node.names)
            imported_names |= {
                name if name in known_modules else node.module for name in qualified_names
            }
    return imported_names


def find_imported_modules(module):
    return parse_imports(MODULE_PATHS[module].read_text(), MODULE_PATHS) & MODULE_PATHS.keys()


def get_package_name(module):
    return module.removeprefix("cronloop.").split(".")[0]


def get_layer_index(module):
    return LAYER_INDEX_BY_PACKAGE[get_package_name(module)]


def test_parse_imports_includes_lazy_imports():
    source = "lazy import os\nlazy from cronloop import cli\nlazy from cronloop.audit import Audit"
    assert parse_imports(source, MODULE_PATHS) == {"os", "cronloop.cli", "cronloop.audit"}


def test_modules_import_only_from_same_or_lower_layer():
    for module in MODULE_PATHS:
        assert {
            imported_module
            for imported_module in find_imported_modules(module)
            if get_layer_index(imported_module) > get_layer_index(module)
        } == set()


def test_import_graph_is_acyclic():
    sorter = graphlib.TopologicalSorter(
        {module: find_imported_modules(module) for module in MODULE_PATHS}
    )
    assert set(sorter.static_order()) == set(MODULE_PATHS)


def test_functions_contain_no_imports():
    """A slow import is deferred with `lazy import`, at module level."""
    assert [
        f"{module}:{node.lineno}"
        for module, path in MODULE_PATHS.items()
        for function in ast.walk(ast.parse(path.read_text()))
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
        for node in ast.walk(function)
        if isinstance(node, ast.Import | ast.ImportFrom)
    ] == []


def test_core_imports_no_file_io_module():
    file_io_imports = {
        (module, imported_module)
        for module, path in MODULE_PATHS.items()
        if get_package_name(module) in CORE_PACKAGES
        for imported_module in parse_imports(path.read_text(), MODULE_PATHS)
        if imported_module.split(".")[0] in FILE_IO_MODULES
    }
    # `errors` uses `Path` only in an annotation.
    assert file_io_imports - {("cronloop.model.errors", "pathlib")} == set()


def test_shared_test_code_is_imported_only_from_helpers():
    assert [
        (module, imported_module)
        for module, path in (TEST_MODULE_PATHS | find_module_paths("benchmarks")).items()
        for imported_module in parse_imports(path.read_text(), TEST_MODULE_PATHS)
        if re.match(r"tests\b(?!\.helpers\b)|conftest$|test_", imported_module)
    ] == []


def test_only_report_page_uses_jinja():
    assert [name for name, path in MODULE_PATHS.items() if "jinja2" in path.read_text()] == [
        "cronloop.report.page"
    ]


def test_loaders_avoid_pathlib_existence_checks():
    """pathlib returns False for a path in a directory without search permission."""
    for name, path in MODULE_PATHS.items():
        if {"loaders", "storage", "retirement"} & set(name.split(".")):
            assert not re.search(r"\.(is_file|is_dir|exists|isfile)\(", path.read_text()), name


def test_class_names_are_unique():
    class_names = [
        name
        for path in MODULE_PATHS.values()
        for name in re.findall(r"(?m)^class ([A-Z]\w*)", path.read_text())
    ]
    assert len(class_names) == len(set(class_names))
