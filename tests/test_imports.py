"""Imports run one way, as docs/architecture.md describes."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import skdce

ROOT = Path(skdce.__file__).parent
# Each may import only from those after it.
ORDER = [
    "__main__", "__init__", "_budgeting", "_refits", "scorers", "_estimator", "explanation.__init__",
    "explanation._shift", "explanation._counterfactual", "explanation._report", "explanation._plots",
    "explanation._core", "_fitting", "_optimization.replay", "_solver", "_optimization", "_row_solvers",
    "_certificate",
    "targets", "_goals", "_models", "datasets", "metrics", "_table", "_transport", "_support",
]  # fmt: skip
MODULES = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.rglob("*.py")}


def imports(module):
    """The package's modules that one imports, for type checking too."""
    package = f"skdce.{module}".rpartition(".")[0]
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for name in node.names if source.split(".")[0] == "skdce" else ():
                options = (
                    f"{source}.{name.name}",
                    f"{source}.{name.name}.__init__",
                    source,
                    f"{source}.__init__",
                )
                yield next(found for option in options if (found := option.removeprefix("skdce.")) in MODULES)


def layer(module):
    return max((name for name in ORDER if f"{module}.".startswith(f"{name}.")), key=len)


def test_no_module_imports_from_a_layer_above_it():
    edges = {(layer(module), layer(source)) for module in MODULES for source in imports(module)}
    assert len(edges) > 50
    assert not {edge for edge in edges if ORDER.index(edge[0]) > ORDER.index(edge[1])}
    assert ("explanation._shift", "explanation._counterfactual") not in edges
    assert not {
        edge
        for edge in edges
        if edge[0].startswith("explanation")
        and edge[1].startswith(("_solver", "_optimization", "_row_solvers"))
    }


def test_no_modules_import_each_other_in_a_circle():
    order = list(TopologicalSorter({module: set(imports(module)) for module in MODULES}).static_order())
    assert len(order) == len(MODULES)


def test_the_architecture_page_lists_the_layers_in_this_order():
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text(encoding="utf-8")
    cells = " ".join(re.findall(r"^\| (`.*?) \|", page.split("\n## ")[0], flags=re.MULTILINE))
    listed = [path.removesuffix(".py").strip("/").replace("/", ".") for path in re.findall("`(.*?)`", cells)]
    assert [name for name in listed if name in ORDER] == [name for name in ORDER if not name.endswith("__")]
