"""What a script's text shows before it runs: its constants, its imports and whether it parses."""

from __future__ import annotations

import ast
import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_PARSERS = {"click", "fire", "hydra", "jsonargparse", "typer", "tyro"}
_PARSER_CLASSES = {"HfArgumentParser", "LightningCLI"}
# These read the command line for a script, and have no adapter.
_READERS = {"configargparse", "docopt", "draccus", "sacred"}
_READING = {"argv", "from_cli"}
_CHANGING = {"append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
_MOST_MODULES = 200
_IMPORT = re.compile(rb"^[ \t]*(?:from +\.*(\w+)|import +([\w., ]+))", re.MULTILINE)
_PARSING = re.compile(r"parse_\w*args\w*|DEFINE_\w+")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)


class Constant(NamedTuple):
    value: Any
    #: Those of the statement that defines it.
    lines: range


class ScriptText(NamedTuple):
    constants: dict[str, Constant]
    has_parser: bool
    reads_arguments: bool


def read_script(path: str | Path) -> ScriptText:
    tree = parse_quietly(Path(path).read_bytes())
    nodes = list(ast.walk(tree))
    aliases = {node.name for node in nodes if isinstance(node, ast.alias)}
    modules = {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)}
    imports = {name.partition(".")[0] for name in aliases | modules}
    names = aliases | {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    calls = [node.func for node in nodes if isinstance(node, ast.Call)]
    called = {getattr(call, "attr", None) or getattr(call, "id", "") for call in calls}
    has_parser = bool(
        imports & _PARSERS
        or names & _PARSER_CLASSES
        or any(map(_PARSING.fullmatch, called))
        or ("tfruns_py" in imports and "flags" in called)
    )
    reads_arguments = bool(imports & _READERS or names & _READING or called & {"exec", "run_path"})
    return ScriptText(_constants_in(tree, nodes), has_parser, reads_arguments)


def parse_quietly(text: str | bytes) -> ast.Module:
    import warnings

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python says itself what it thinks of the syntax
        return ast.parse(text)


def imported_files(script: str) -> Iterator[Path]:
    """The script, and then the project's files that its imports may load, up to a limit."""
    files, folders = [Path(script).absolute()], {Path(script).absolute().parent, Path.cwd()}
    seen = {""}
    for file in itertools.islice(files, _MOST_MODULES):
        yield file
        with contextlib.suppress(OSError):
            spelled = b",".join(map(b"".join, _IMPORT.findall(file.read_bytes()))).decode()
            names = set(re.findall(r"(?:^|,) *(\w+)", spelled)) - seen
            seen |= names
            for folder, name in itertools.product(folders, sorted(names)):
                found = itertools.chain(folder.glob(f"{name}.py"), folder.glob(f"{name}/**/*.py"))
                files += itertools.islice(found, _MOST_MODULES)


def anything_reads_arguments(script: str) -> bool:
    """Whether the script or a project module that it imports may read the command line."""
    count = 0
    for count, file in enumerate(imported_files(script), start=1):  # noqa: B007
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            text = read_script(file)
            if text.has_parser or text.reads_arguments:
                return True
    return count == _MOST_MODULES


def _constants_in(tree: ast.Module, nodes: list[ast.AST]) -> dict[str, Constant]:
    """The literals that are set once, and then at most adjusted. `best = 0` is not one."""
    stores = Counter(_stored(tree))
    stores.subtract(_adjusted(tree.body, is_conditional=False))
    stores.update(name for node in nodes if isinstance(node, ast.Global) for name in node.names)
    stores.update(filter(None, map(_changed_by, nodes)))
    constants, used = {}, set[str]()
    for statement in tree.body:
        for name, value in _literals(statement):
            if stores[name] == 1 and name[0] != "_" and name not in used:
                lines = range(statement.lineno, (statement.end_lineno or 0) + 1)
                constants[name] = Constant(value, lines)
        used.update(name.id for name in _names([statement]))
    return constants


def _names(nodes: Any) -> Iterator[ast.Name]:
    """The names that these nodes mention, less those in a scope of their own."""
    for node in nodes:
        if isinstance(node, ast.Name):
            yield node
        elif not isinstance(node, _SCOPES):
            yield from _names(ast.iter_child_nodes(node))


def _stored(tree: ast.Module) -> Iterator[str]:
    return (name.id for name in _names([tree]) if not isinstance(name.ctx, ast.Load))


def _adjusted(body: list[ast.stmt], is_conditional: bool) -> Iterator[str]:
    """The names that are set again outside any loop, as by `lr *= 4` or `if debug: epochs = 1`."""
    for statement in body:
        if isinstance(statement, ast.If):
            yield from _adjusted([*statement.body, *statement.orelse], is_conditional=True)
        elif isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name):
            yield statement.target.id
        elif literals := dict(_literals(statement)):
            yield from literals if is_conditional else ()
        elif isinstance(statement, ast.Assign):
            targets = {t.id for t in statement.targets if isinstance(t, ast.Name)}
            yield from targets & {name.id for name in _names([statement.value])}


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
    """Whether a literal can be a flag. An empty list cannot: it is there to be filled."""
    if isinstance(value, (list, tuple, dict)):
        items = value.values() if isinstance(value, dict) else value
        return bool(value) and all(map(_is_setting, items))
    return value is None or isinstance(value, (bool, int, float, str))
