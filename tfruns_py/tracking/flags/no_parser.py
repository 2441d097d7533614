"""The flags of a script that has no parser: its top-level constants, and `key=value` arguments.

To override a constant, we bind its name to a placeholder before the script starts. The script's own
assignment frees the placeholder, whose `__del__` then assigns the requested value. No code is
rewritten, so this works in every process that loads the script, and under a debugger or profiler.
"""

from __future__ import annotations

import ast
import contextlib
import itertools
import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tfruns_py.common import Untyped, constant_value, find_name, flatten, plain, untaken
from tfruns_py.display import notice
from tfruns_py.errors import FlagError, suggestion
from tfruns_py.tracking.flags.conversion import (
    Flag,
    as_word,
    convert,
    convert_like,
    from_text,
    is_recorded_as,
    set_dotted,
)
from tfruns_py.tracking.flags.declared import parse_arguments
from tfruns_py.tracking.flags.requested import refuse_the_rest, requested, take
from tfruns_py.tracking.flags.used import on_entry, parse_quietly, watch
from tfruns_py.tracking.ownership import is_own, is_the_command, is_worker, takes_flags
from tfruns_py.tracking.recorder import Recorder, print_without_traceback

_ASSIGNMENT = re.compile(r"(-{0,2})([A-Za-z_][\w.-]*)=(.*)", re.DOTALL)
_SPLITS = r"""\.r?(split|partition)\(\s*["']=["']"""
_SPLITS_ARGV = re.compile(rf"argv.{{0,300}}{_SPLITS}|{_SPLITS}.{{0,300}}argv", re.DOTALL)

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


# Constants


class _Placeholder:
    def __init__(self, when_replaced: Callable[[FrameType | None], None]) -> None:
        self._when_replaced = when_replaced

    def __del__(self, here: Callable[[], FrameType] = sys._getframe) -> None:
        self._when_replaced(here().f_back)


def track_constants(run: Recorder, code: CodeType) -> None:
    """Record the script's constants, and arrange to override those that were requested.

    Call this just before the script's `code` runs.
    """
    if not code.co_names:
        return

    path = code.co_filename
    script = _read_script(path)
    if script.has_parser:
        return
    is_for_us = re.match(r"--\w", "".join(sys.argv[1:2])) and not _anything_reads_arguments(path)
    defaults = flatten({name: constant.value for name, constant in script.constants.items()})
    try:
        changes = _changes(run, defaults, sys.argv[1:] if is_for_us else [])
        words = track_assignments(run, path, defaults)
        if not (script.constants or is_for_us):
            return
        if len(list(imported_files(path))) == 1:
            refuse_the_rest(run)  # with more files, a parser in one may still take them
    except FlagError as error:
        _raise_in(code, error)
        return

    def begin(frame: FrameType) -> None:
        names = frame.f_globals
        for name, constant in script.constants.items():
            if own := {n: v for n, v in changes.items() if n.partition(".")[0] == name}:
                _override(run, frame, name, constant.lines, own)

        def read() -> dict[str, Any]:
            found = {name: names[name] for name in script.constants if name in names}
            return {n: v for n, v in found.items() if not isinstance(v, _Placeholder)}

        if not is_worker():
            run.note("constants", {n: v for n, v in defaults.items() if n not in changes | words})
            watch(run, read, {**defaults, **changes})

    on_entry(code, run.guard("the flags")(begin))


def _changes(run: Recorder, defaults: dict[str, Any], arguments: list[str]) -> dict[str, Any]:
    declared = {name: Flag(default) for name, default in defaults.items()}
    typed = parse_arguments(arguments, declared)
    for name in () if is_worker() else typed.keys() - declared.keys():
        # Only a warning, since a library that we do not know may read the option.
        notice(f"--{name} names none of the script's constants. {suggestion(name, declared)}")
    requested = take(run, declared, groups=())
    given = {**{n: value for n, value in typed.items() if n in declared}, **requested}
    converted = {name: _converted(name, defaults[name], value) for name, value in given.items()}
    return {**run.as_first_run(defaults), **converted}


def _converted(name: str, default: Any, given: Any) -> Any:
    """Convert a constant's new value. Text gets the constant's type, as it would from a parser."""
    is_text = isinstance(given, str) or (isinstance(given, Untyped) and isinstance(default, str))
    return convert(name, Flag(default), given) if is_text else convert_like(name, default, given)


def _override(
    run: Recorder, module: FrameType, name: str, lines: range, changes: dict[str, Any]
) -> None:
    """Make `changes` to the global `name` as soon as the statement on `lines` has assigned it."""
    names, code = module.f_globals, module.f_code

    def when_replaced(frame: FrameType | None) -> None:
        if not frame or frame.f_code is not code or name not in names:
            return  # the script never got that far
        if frame.f_lineno not in lines:  # an earlier import has brought the same name
            names[name] = _Placeholder(when_replaced)
            return
        with run.guard("the flags"):
            names[name] = names.pop(name)  # keeps the order that the globals would have had
            for dotted, value in changes.items():
                set_dotted(names, dotted, value)
            run.note("overrides", changes)

    names[name] = _Placeholder(when_replaced)


def _raise_in(code: CodeType, error: FlagError) -> None:
    """Raise `error` when the script starts, so that it fails as it would on any other bad flag."""

    def fail(frame: FrameType) -> None:
        print_without_traceback(error)
        raise error

    on_entry(code, fail)


# `key=value` words


def track_assignments(run: Recorder, path: str, constants: Collection[str] = ()) -> dict[str, Any]:
    """Put the requested values into the `key=value` arguments, and record those as flags.

    A key that matches one of the script's `constants` is recorded under the constant's name.
    """
    typed = {m[2]: m for m in map(_ASSIGNMENT.fullmatch, sys.argv[1:]) if m}
    if is_worker() or not ((typed or requested(run)) and takes_flags(run)):
        return {}
    if is_own(run, path):
        if not (code := _code_that_splits_words(path)):
            return {}
    elif is_the_command(run, path):
        code, typed = "", {name: match for name, match in typed.items() if not match[1]}
    else:
        return {}
    texts = _with_requests(run, typed, code)
    flags = {find_name(n, constants) or n: from_text(t) if t else t for n, t in texts.items()}
    if flags:
        run.note("constants", flags)  # these count only if no parser turns up
    return flags


def _with_requests(run: Recorder, typed: dict[str, re.Match[str]], code: str) -> dict[str, str]:
    """Update `sys.argv`, and return each key's text. A key is added only if `code` mentions it."""
    texts = {name: match[3] for name, match in typed.items()}
    asked = untaken(requested(run), run.taken) if typed or _SPLITS_ARGV.search(code) else []
    new = [n for n in asked if re.search(rf"\b{re.escape(n)}\b", code) and not find_name(n, typed)]
    usual = "--" if re.search(r"""["']--["']|\b(?!argv)\w+\[2:\]""", code) else ""
    dashes = next((match[1] for match in typed.values()), usual)
    for name, given in take(run, [*typed, *new], groups=()).items():
        if name in typed and is_recorded_as(from_text(texts[name]), given):
            continue
        texts[name] = json.dumps(plain(given)) if isinstance(given, list) else as_word(given)
        if isinstance(given, bool) and re.search(r"""["']true["']|json\.loads""", code):
            texts[name] = texts[name].lower()
        if name in typed:
            sys.argv[sys.argv.index(typed[name][0])] = f"{typed[name][1]}{name}={texts[name]}"
        else:
            sys.argv.append(f"{dashes}{name}={texts[name]}")
    return texts


def _code_that_splits_words(script: str) -> str:
    """The project's code if it splits its arguments at `=` by hand, or else an empty string."""
    code, reads_arguments = "", False
    for file in imported_files(script):
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            text = _read_script(file)
            if text.has_parser:
                return ""
            code += file.read_text("utf-8", "replace")
            reads_arguments |= text.reads_arguments
    return code if reads_arguments and re.search(_SPLITS, code) else ""


# Reading a script's source before it runs


class _Constant(NamedTuple):
    value: Any
    #: The lines of the statement that defines it.
    lines: range


class _ScriptText(NamedTuple):
    constants: dict[str, _Constant]
    has_parser: bool
    reads_arguments: bool


def _read_script(path: str | Path) -> _ScriptText:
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
    return _ScriptText(_constants_in(tree, nodes), has_parser, reads_arguments)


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


def _anything_reads_arguments(script: str) -> bool:
    """Whether the script or a project module that it imports may read the command line."""
    count = 0
    for count, file in enumerate(imported_files(script), start=1):  # noqa: B007
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            text = _read_script(file)
            if text.has_parser or text.reads_arguments:
                return True
    return count == _MOST_MODULES


def _constants_in(tree: ast.Module, nodes: list[ast.AST]) -> dict[str, _Constant]:
    """The top-level literals that are set once, and at most adjusted. `best = 0` is not one."""
    stores = Counter(name.id for name in _names([tree]) if not isinstance(name.ctx, ast.Load))
    stores.subtract(_adjusted(tree.body, is_conditional=False))
    stores.update(name for node in nodes if isinstance(node, ast.Global) for name in node.names)
    stores.update(filter(None, map(_changed_by, nodes)))
    constants, used = {}, set[str]()
    for statement in tree.body:
        for name, value in _literals(statement):
            if stores[name] == 1 and name[0] != "_" and name not in used:
                lines = range(statement.lineno, (statement.end_lineno or 0) + 1)
                constants[name] = _Constant(value, lines)
        used.update(name.id for name in _names([statement]))
    return constants


def _names(nodes: Any) -> Iterator[ast.Name]:
    """The names that these nodes mention, except inside functions, classes and comprehensions."""
    for node in nodes:
        if isinstance(node, ast.Name):
            yield node
        elif not isinstance(node, _SCOPES):
            yield from _names(ast.iter_child_nodes(node))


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
    """The name of the list or dict that `A[1] = 2` or `A["b"].append(3)` changes."""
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
        value = constant_value(statement.value)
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
