"""In a script with no parser, the literal constants at its top level are the flags.

To override one, we trace the script's top level until the assignment is done, and then assign
again. So the script's own code runs, under its own name, in every process that loads it.
"""

from __future__ import annotations

import ast
import contextlib
import itertools
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tfruns_py.display import notice
from tfruns_py.errors import FlagError, listed, suggestion
from tfruns_py.layout import flatten, mask, plain
from tfruns_py.record.capture.ownership import is_worker
from tfruns_py.record.flags import Flag, convert, parse_arguments, refuse_the_rest, take
from tfruns_py.record.recorder import Recorder, print_without_traceback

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


def track_constants(run: Recorder, code: CodeType) -> None:
    """Record the script's constants, and arrange to override those that were requested.

    Call this just before the script's `code` runs.
    """
    if not code.co_names:
        return

    path = code.co_filename
    script = read_script(path)
    has_options = re.match(r"--\w", "".join(sys.argv[1:2]))
    is_for_us = has_options and not anything_reads_arguments(path, script)
    if script.has_parser or not (script.constants or is_for_us):
        return
    defaults = flatten({name: constant.value for name, constant in script.constants.items()})
    try:
        changes = _changes(run, defaults, sys.argv[1:] if is_for_us else [])
        if not any(own_modules(path, script.imports)):
            refuse_the_rest(run)  # or else a parser in one of those may yet take them
    except FlagError as error:
        _raise_in(code, error)
        return
    if not is_worker():
        run.note("constants", mask(plain({n: v for n, v in defaults.items() if n not in changes})))
    lines = {name: script.constants[name.partition(".")[0]].last_line for name in changes}

    def assign(frame: FrameType, event: str) -> bool:
        for name in [n for n, last in lines.items() if frame.f_lineno > last or event == "return"]:
            del lines[name]
            if name.partition(".")[0] in frame.f_globals:
                _set(frame.f_globals, name, changes[name])
                with run.guard("the flags"):
                    run.note("overrides", mask(plain({name: changes[name]})))
        return bool(lines)

    def report_missed(_: Recorder) -> None:
        if lines:
            notice(f"Could not set {listed(lines)}: a debugger or profiler took over the tracing.")

    if changes:
        _trace(code, assign)
        run.at_exit(report_missed)


def _changes(run: Recorder, defaults: dict[str, Any], arguments: list[str]) -> dict[str, Any]:
    declared = {name: Flag(default) for name, default in defaults.items()}
    typed = parse_arguments(arguments, declared)
    for name in () if is_worker() else typed.keys() - declared.keys():
        # No error, since a library that we do not know of may read it.
        notice(f"--{name} names none of the script's constants. {suggestion(name, declared)}")
    given = {**{n: value for n, value in typed.items() if n in declared}, **take(run, declared)}
    changes = {}
    for name, value in given.items():
        # `DROPOUT = 0` does not say that it must be whole.
        is_widened = type(defaults[name]) is int and type(plain(value)) is float
        is_widened = is_widened and not plain(value).is_integer()
        is_dropped = value is None
        changes[name] = (
            plain(value) if is_widened or is_dropped else convert(name, declared[name], value)
        )
    return changes


def _set(values: dict[Any, Any], name: str, value: Any) -> None:
    for key in values:
        if name == str(key):
            values[key] = value
        elif name.startswith(f"{key}.") and isinstance(values[key], dict):
            _set(values[key], name[len(f"{key}.") :], value)


def _raise_in(code: CodeType, error: FlagError) -> None:
    """Raise `error` as the script's first act, so that it ends as after any other bad flag."""

    def fail(frame: FrameType, event: str) -> bool:
        print_without_traceback(error)
        raise error

    _trace(code, fail)


def _trace(code: CodeType, on_line: Any) -> None:
    """Call `on_line` before each line of the top level, for as long as it returns True."""
    before = sys.gettrace()

    def local(frame: FrameType, event: str, _: Any) -> Any:
        if on_line(frame, event):
            return local
        sys.settrace(before)
        frame.f_trace = None
        return None

    sys.settrace(lambda frame, *_: local if frame.f_code is code else None)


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
    return ScriptText(_constants_in(tree, nodes), imports - {""}, has_parser, reads_arguments)


def own_modules(path: str, imports: Iterable[str]) -> Iterator[Path]:
    """The project's files that these imports of the script may load."""
    for folder in {Path(path).absolute().parent, Path.cwd()}:
        for name in imports:
            yield from itertools.chain(folder.glob(f"{name}.py"), folder.glob(f"{name}/**/*.py"))


def anything_reads_arguments(path: str, script: ScriptText) -> bool:
    """Whether the script or a project module that it imports may read the command line."""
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


def _constants_in(tree: ast.Module, nodes: list[ast.AST]) -> dict[str, Constant]:
    """The literals that are assigned once. One that changes, as `best = 0` does, is no flag."""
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
    """Whether a literal can be a flag. An empty list cannot: it is there to be filled."""
    if isinstance(value, (list, tuple, dict)):
        items = value.values() if isinstance(value, dict) else value
        return bool(value) and all(map(_is_setting, items))
    return value is None or isinstance(value, (bool, int, float, str))
