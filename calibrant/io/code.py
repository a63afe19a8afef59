"""The identity of code: what it does, whatever its comments, docstrings and layout."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from calibrant.io.hashes import content_key

PACKAGE = Path(__file__).parents[1]


def code_identity(*modules: str) -> str:
    """Hash these modules of calibrant, and all of calibrant that they import, even lazily."""
    digests: dict[str, bytes] = {}
    waiting = list(modules)
    while waiting:
        if (name := waiting.pop()) not in digests:
            digests[name], imported = _read(name)
            waiting += imported
    return content_key(*sorted(digests.values())).hex()


@cache
def _read(module: str) -> tuple[bytes, list[str]]:
    tree = ast.parse(Path(str(_file(module))).read_bytes())
    return content_key(repr(_meaning(tree))), [name for name in _imports(tree) if _file(name)]


def _file(module: str) -> Path | None:
    top, *parts = module.split(".")
    place = PACKAGE.joinpath(*parts)
    files = (place / "__init__.py", place.with_suffix(".py")) if top == PACKAGE.name else ()
    return next(filter(Path.is_file, files), None)


def _imports(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                yield inner if _file(inner) else node.module


def _meaning(node: object) -> object:
    """Without empty fields, which each version of Python adds to."""
    if isinstance(node, list):
        return [_meaning(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = ((name, _meaning(value)) for name, value in ast.iter_fields(node))
    return type(node).__name__, [field for field in fields if field[1] not in (None, [])]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
