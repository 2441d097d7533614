"""What can be told about a script's settings by reading it."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_PARSERS = {"click", "typer", "tyro"}
_PARSING = re.compile(r"parse_\w*args\w*|DEFINE_\w+")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)


class Constant(NamedTuple):
    value: Any
    last_line: int


class ScriptText(NamedTuple):
    constants: dict[str, Constant]
    imports: set[str]
    has_parser: bool
    reads_arguments: bool


def read_script(path: str) -> ScriptText:
    import warnings

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python has already said what it thinks of the syntax
        tree = ast.parse(Path(path).read_bytes())
    nodes = list(ast.walk(tree))
    aliases = {node.name for node in nodes if isinstance(node, ast.alias)}
    modules = {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)}
    imports = {name.partition(".")[0] for name in aliases | modules}
    names = aliases | {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    calls = [node.func for node in nodes if isinstance(node, ast.Call)]
    called = {getattr(call, "attr", None) or getattr(call, "id", "") for call in calls}
    has_parser = bool(
        imports & _PARSERS
        or any(map(_PARSING.fullmatch, called))
        or ("tfruns_py" in imports and "flags" in called)
    )
    return ScriptText(_constants(tree, nodes), imports - {""}, has_parser, "argv" in names)


def _constants(tree: ast.Module, nodes: list[ast.AST]) -> dict[str, Constant]:
    """A name that is assigned again, such as `best = 0`, holds state and not a setting."""
    stores = Counter(_stored(tree))
    stores.update(name for node in nodes if isinstance(node, ast.Global) for name in node.names)
    busy_lines = {statement.lineno for statement in tree.body if not any(_literals(statement))}
    return {
        name: Constant(value, statement.end_lineno or statement.lineno)
        for statement in tree.body
        for name, value in _literals(statement)
        if stores[name] == 1 and name[0] != "_" and statement.end_lineno not in busy_lines
    }


def _stored(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Name) and not isinstance(child.ctx, ast.Load):
            yield child.id
        elif isinstance(child, ast.Subscript) and isinstance(child.ctx, ast.Store):
            yield getattr(child.value, "id", "")
        elif not isinstance(child, _SCOPES):
            yield from _stored(child)


def _literals(statement: ast.stmt) -> Iterator[tuple[str, Any]]:
    if not isinstance(statement, (ast.Assign, ast.AnnAssign)) or statement.value is None:
        return
    try:
        value = ast.literal_eval(statement.value)
    except (ValueError, TypeError):
        return
    for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
        is_unpacked = isinstance(target, ast.Tuple) and isinstance(value, (tuple, list))
        pairs = zip(getattr(target, "elts", ()), value) if is_unpacked else [(target, value)]
        yield from ((t.id, v) for t, v in pairs if isinstance(t, ast.Name) and _is_setting(v))


def _is_setting(value: Any) -> bool:
    """An empty list is there to be filled."""
    if isinstance(value, (list, tuple, dict)):
        items = value.values() if isinstance(value, dict) else value
        return bool(value) and all(map(_is_setting, items))
    return value is None or isinstance(value, (bool, int, float, str))
