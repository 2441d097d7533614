"""What can be told about a script's settings by reading it."""

from __future__ import annotations

import ast
import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

_PARSERS = {"click", "typer", "tyro"}
# These read the command line for a script, and have no adapter.
_READERS = {"configargparse", "docopt", "draccus", "fire", "hydra", "jsonargparse", "sacred"}
_READING = {"argv", "from_cli", "LightningCLI"}
_CHANGING = {"append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
_MOST_MODULES = 200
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
    reads_arguments = bool(imports & _READERS or names & _READING)
    return ScriptText(_constants(tree, nodes), imports - {""}, has_parser, reads_arguments)


def own_modules(path: str, imports: Iterable[str]) -> Iterator[Path]:
    """The project's files that these imports of the script may load."""
    for folder in {Path(path).absolute().parent, Path.cwd()}:
        for name in imports:
            yield from itertools.chain(folder.glob(f"{name}.py"), folder.glob(f"{name}/**/*.py"))


def anything_reads_arguments(path: str, script: ScriptText) -> bool:
    """The script, or a module of the project that it leads to. In doubt, something does."""
    texts, seen = [script], set[Path]()
    for text in texts:
        if text.has_parser or text.reads_arguments:
            return True
        for file in (file for file in own_modules(path, text.imports) if file not in seen):
            seen.add(file)
            if len(seen) > _MOST_MODULES:
                return True
            with contextlib.suppress(OSError, SyntaxError, ValueError):
                texts.append(read_script(str(file)))
    return False


def _constants(tree: ast.Module, nodes: list[ast.AST]) -> dict[str, Constant]:
    """A name that is assigned again, such as `best = 0`, holds state and not a setting."""
    stores = Counter(_stored(tree))
    stores.update(name for node in nodes if isinstance(node, ast.Global) for name in node.names)
    stores.update(filter(None, map(_changed_by, nodes)))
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
        elif not isinstance(child, _SCOPES):
            yield from _stored(child)


def _changed_by(node: Any) -> str | None:
    """The list or dict that `A[1] = 2` or `A["b"].append(3)` changes."""
    is_store = isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)
    if not (is_store or (isinstance(node, ast.Attribute) and node.attr in _CHANGING)):
        return None
    while isinstance(node := node.value, ast.Subscript):
        pass
    return node.id if isinstance(node, ast.Name) else None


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
