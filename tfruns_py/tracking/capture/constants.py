"""In a script with no parser, the literal constants at its top level are the flags.

To override one, we give its name a placeholder before the script starts. The script's own
assignment drops the placeholder, whose finalizer then assigns again. So the script's own code runs,
under its own name, in every process that loads it, and a debugger or profiler can do as it likes.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from tfruns_py.common import Untyped, flatten
from tfruns_py.display import notice
from tfruns_py.errors import FlagError, suggestion
from tfruns_py.tracking.capture.assignments import track_assignments
from tfruns_py.tracking.capture.frames import on_entry
from tfruns_py.tracking.capture.ownership import is_worker
from tfruns_py.tracking.capture.script_text import (
    anything_reads_arguments,
    imported_files,
    read_script,
)
from tfruns_py.tracking.capture.used_flags import watch
from tfruns_py.tracking.flags import (
    Flag,
    convert,
    convert_like,
    parse_arguments,
    put,
    refuse_the_rest,
    take,
)
from tfruns_py.tracking.recorder import Recorder, print_without_traceback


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
    script = read_script(path)
    if script.has_parser:
        return
    is_for_us = re.match(r"--\w", "".join(sys.argv[1:2])) and not anything_reads_arguments(path)
    defaults = flatten({name: constant.value for name, constant in script.constants.items()})
    try:
        changes = _changes(run, defaults, sys.argv[1:] if is_for_us else [])
        words = track_assignments(run, path, defaults)
        if not (script.constants or is_for_us):
            return
        if len(list(imported_files(path))) == 1:
            refuse_the_rest(run)  # or else a parser in another file may yet take them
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
        # No error, since a library that we do not know of may read it.
        notice(f"--{name} names none of the script's constants. {suggestion(name, declared)}")
    requested = take(run, declared, groups=())
    given = {**{n: value for n, value in typed.items() if n in declared}, **requested}
    return {name: _converted(name, defaults[name], value) for name, value in given.items()}


def _converted(name: str, default: Any, given: Any) -> Any:
    """Text gets the constant's type, as it would from a parser."""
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
            names[name] = names.pop(name)  # last in the order, as it would have been
            for dotted, value in changes.items():
                put(names, dotted, value)
            run.note("overrides", changes)

    names[name] = _Placeholder(when_replaced)


def _raise_in(code: CodeType, error: FlagError) -> None:
    """Raise `error` as the script's first act, so that it ends as after any other bad flag."""

    def fail(frame: FrameType) -> None:
        print_without_traceback(error)
        raise error

    on_entry(code, fail)
