"""docs/public-api.md is true, and the examples use nothing else."""

import ast
import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def public():
    """Every public module and name, dotted."""
    page, found = (ROOT / "docs" / "public-api.md").read_text(), set()
    for path, cell in re.findall(r"(?m)^\| `(ane_[\w.]+)` \|(.*?)\|", page):
        module, names = import_module(path), re.findall(r"`(\w+)`", cell)
        for name in module.__all__ if names == ["__all__"] else names:
            assert hasattr(module, name), f"{path} has no {name}"
            found |= {path, f"{path}.{name}"}
    return found


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (package + alias.name for alias in node.names)


def test_the_examples_and_the_manual_import_only_public_names(public):
    sources = [(path, path.read_text()) for path in (ROOT / "examples").rglob("*.py")]
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        blocks = re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())
        lines = re.findall(r"(?m)^(?:from|import) ane_[^(\n]*(?:\([^)]*\))?", "".join(blocks))
        sources.append((page, "\n".join(lines)))
    used = {(path.name, name) for path, source in sources for name in imports(source)}
    ours = sorted(use for use in used if use[1].startswith("ane_"))
    assert ours and not [use for use in ours if use[1] not in public]
