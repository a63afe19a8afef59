"""The identity of code: what it does, whatever its comments, docstrings and layout."""

import ast
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from calibrant.io.hashes import content_key

PACKAGE = Path(__file__).parents[1]
# As `import_module` takes it: a module's name, or a package's and a dot, for any module in that.
_BY_NAME = r"calibrant(\.\w+)+\.?"


def code_identity(*modules: str, not_through: str = "") -> str:
    """Hash these modules of calibrant, and all of calibrant that they import, even lazily.

    The imports of the module `not_through` aren't followed.
    """
    digests: dict[str, bytes] = {}
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        if name not in digests and (file := _file(name)):
            source = file.read_bytes()
            digest, imported = _read(source)
            pages = sorted(file.parent.glob("*.html")) if b'.html"' in source else []
            digests[name] = content_key(digest, *map(Path.read_bytes, pages))
            waiting += imported if name != not_through else []
    return content_key(*sorted(digests.values())).hex()


def constant(module: str, name: str) -> object:
    """The literal that a module assigns to `name`, or None, found without importing it."""
    for node in ast.parse(Path(str(_file(module))).read_bytes()).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            return ast.literal_eval(node.value)
    return None


def package_stamp() -> str:
    """Takes milliseconds, and changes with any edit, so it says when identities may have."""
    folders = os.walk(PACKAGE, followlinks=True)
    files = (Path(folder, name) for folder, _, names in folders for name in names)
    code = sorted(file for file in files if file.suffix in (".py", ".html") and file.is_file())
    return content_key(*map(Path.read_bytes, code)).hex()


@cache
def _read(source: bytes) -> tuple[bytes, list[str]]:
    tree = ast.parse(source)
    return content_key(repr(_meaning(tree))), list(_imports(tree))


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
        elif isinstance(node, ast.Constant) and re.fullmatch(_BY_NAME, name := str(node.value)):
            files = PACKAGE.joinpath(*name.split(".")[1:]).glob("*.py") if name[-1] == "." else ()
            yield from [name + file.stem for file in files] or [name]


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
