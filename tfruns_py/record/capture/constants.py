"""In a script with no parser, the top-level literal constants are the flags.

To override one, we trace the script's top level until the assignment is done, and then assign
again. So the script's own code runs, under its own name, in every process that loads it.
"""

from __future__ import annotations

import re
import sys
from types import CodeType, FrameType
from typing import Any

from tfruns_py.errors import FlagError, suggestion
from tfruns_py.notices import notice
from tfruns_py.record.capture.project import is_worker
from tfruns_py.record.capture.requested import refuse_the_rest, take
from tfruns_py.record.crash import print_without_traceback
from tfruns_py.record.recorder import Recorder
from tfruns_py.record.secrets import mask
from tfruns_py.record.values import flatten, plain


def track(run: Recorder, code: CodeType) -> None:
    """Call this just before the script's `code` runs."""
    if not code.co_names:
        return
    from tfruns_py.record.capture import script_text

    path = code.co_filename
    script = script_text.read_script(path)
    has_options = re.match(r"--\w", "".join(sys.argv[1:2]))
    is_for_us = has_options and not script_text.anything_reads_arguments(path, script)
    if script.has_parser or not (script.constants or is_for_us):
        return
    defaults = flatten({name: constant.value for name, constant in script.constants.items()})
    try:
        changes = _changes(run, defaults, sys.argv[1:] if is_for_us else [])
        if not any(script_text.own_modules(path, script.imports)):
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

    if changes:
        _trace(code, assign)


def _changes(run: Recorder, defaults: dict[str, Any], arguments: list[str]) -> dict[str, Any]:
    from tfruns_py.record.flag_arguments import parse_arguments
    from tfruns_py.record.flag_types import Flag, convert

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
    """As the script's first act, so that it ends as it does after any other bad flag."""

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
