"""The package's shape."""

import ast
import inspect
import re
import subprocess
import sys
import typing
from importlib.util import resolve_name
from pathlib import Path

import pytest

import cepip
from cepip._docs import documented
from cepip._pipeline.step import STEPS

ROOT = Path(cepip.__file__).parent
PUBLIC = [
    getattr(module, name) for module in (cepip.tl, cepip.get, cepip.pl, cepip.datasets) for name in module.__all__
]

# Each part may import only the parts before it, and none of the libraries listed with it.
LAYERS = {
    "_runtime": {"anndata", "pandas", "matplotlib", "seaborn", "scanpy"},
    "_core": {"anndata", "pandas", "matplotlib", "seaborn", "scanpy"},
    "_docs": set(),
    "_read": {"matplotlib", "seaborn", "scanpy"},
    "_store": {"matplotlib", "seaborn", "scanpy"},
    "_pipeline": {"matplotlib", "seaborn", "scanpy"},
    "_draw": {"scanpy"},
    "datasets": {"matplotlib", "seaborn"},
    "get": {"matplotlib", "seaborn", "scanpy"},
    "tl": {"matplotlib", "seaborn", "scanpy"},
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
    assert ">>> " in function.__doc__
    hints = typing.get_type_hints(function)
    assert set(hints) == {"return", *(parameter.name for parameter in parameters)}
    texts = [parameter for parameter in parameters if isinstance(parameter.default, str)]
    assert [text.name for text in texts if hints[text.name] is str and not re.search("key|basis", text.name)] == []


def test_descriptions_and_signatures_must_match():
    def tool(adata, size):
        """Do something."""

    with pytest.raises(KeyError, match="size"):
        documented()(tool)
    with pytest.raises(KeyError, match="sise"):
        documented(size="The size.", sise="A description that no argument has.")(tool)


@pytest.mark.parametrize("package", ["tl", "get", "pl"])
def test_the_public_packages_hold_public_functions_only(package):
    trees = [ast.parse(path.read_text("utf-8")) for path in (ROOT / package).glob("*.py")]
    defined = [node.name for tree in trees for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    assert sorted(defined) == getattr(cepip, package).__all__


@pytest.mark.parametrize("name", STEPS)
def test_a_steps_declaration_names_what_exists(name):
    step = STEPS[name]
    assert name in cepip.tl.__all__
    assert set(step.getters) <= set(cepip.get.__all__)
    assert {figure.plot for figure in step.figures} <= set(cepip.pl.__all__)
    assert set(step.built_on()) <= set(list(STEPS.values())[: list(STEPS).index(name)])
    others = {place for other in STEPS.values() if other is not step for place in other.writes.places().values()}
    assert others.isdisjoint(step.writes.places().values())


def test_importing_loads_nothing_slow():
    code = "import cepip, sys; print({'numba', 'matplotlib', 'scanpy', 'scipy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
