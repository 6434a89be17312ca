"""The package's shape."""

import ast
import inspect
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import cepip

ROOT = Path(cepip.__file__).parent
PUBLIC = [
    getattr(module, name) for module in (cepip.tl, cepip.get, cepip.pl, cepip.datasets) for name in module.__all__
]

# Each part may import only the parts before it, and none of the libraries listed with it.
LAYERS = {
    "_core": {"anndata", "pandas", "matplotlib", "seaborn", "scanpy"},
    "_docs": set(),
    "_read": {"matplotlib", "seaborn", "scanpy"},
    "_store": {"matplotlib", "seaborn", "scanpy"},
    "_pipeline": {"matplotlib", "seaborn", "scanpy"},
    "datasets": {"matplotlib", "seaborn"},
    "get": {"matplotlib", "seaborn", "scanpy"},
    "tl": {"matplotlib", "seaborn", "scanpy"},
    "_draw": {"scanpy", "cepip.tl"},
    "pl": {"scanpy", "cepip.tl"},
    "_report": set(),
    "_reproduce": set(),
    "_cli": set(),
}


def imports(path):
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_go_one_way(layer):
    later = list(LAYERS)[list(LAYERS).index(layer) + 1 :]
    banned = tuple(f"{name}." for name in LAYERS[layer] | {f"cepip.{name}" for name in later})
    paths = [*ROOT.glob(f"{layer}/**/*.py"), *ROOT.glob(f"{layer}.py")]
    assert paths
    assert not [(path.name, name) for path in paths for name in imports(path) if f"{name}.".startswith(banned)]


@pytest.mark.parametrize(
    "function", [*PUBLIC, cepip.save], ids=lambda function: f"{function.__module__}.{function.__name__}"
)
def test_signatures_and_docstrings(function):
    parameters = inspect.signature(function).parameters.values()
    assert sum(parameter.kind != parameter.KEYWORD_ONLY for parameter in parameters) <= 3
    assert all(f"\n{parameter.name}\n    " in function.__doc__ for parameter in parameters)
    assert ">>> " in function.__doc__


def test_importing_loads_nothing_slow():
    code = "import cepip, sys; print({'numba', 'matplotlib', 'scanpy', 'scipy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
