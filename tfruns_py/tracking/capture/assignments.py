"""In a program with no parser, the `key=value` words of its command line are flags."""

from __future__ import annotations

import contextlib
import json
import re
import sys
from collections.abc import Collection
from typing import Any

from tfruns_py.common import find_name, plain, untaken
from tfruns_py.tracking.capture.installed import is_the_command
from tfruns_py.tracking.capture.ownership import is_own, is_worker, takes_flags
from tfruns_py.tracking.capture.script_text import imported_files, read_script
from tfruns_py.tracking.flags import as_word, from_text, is_recorded_as, requested, take
from tfruns_py.tracking.recorder import Recorder

_ASSIGNMENT = re.compile(r"(-{0,2})([A-Za-z_][\w.-]*)=(.*)", re.DOTALL)
_SPLITS = r"""\.r?(split|partition)\(\s*["']=["']"""
_SPLITS_ARGV = re.compile(rf"argv.{{0,300}}{_SPLITS}|{_SPLITS}.{{0,300}}argv", re.DOTALL)


def track_assignments(run: Recorder, path: str, constants: Collection[str] = ()) -> dict[str, Any]:
    """Put the requested values in the command line of the main program, and record its words.

    Where a word is for one of the script's `constants`, it goes by that name.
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
        run.note("constants", flags)  # which count only where no parser turns up
    return flags


def _with_requests(run: Recorder, typed: dict[str, re.Match[str]], code: str) -> dict[str, str]:
    """The text for each key. A word is added only for a key that the `code` spells."""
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
    """The project's code, if it has no parser, reads the command line and splits at `=`."""
    code, reads_arguments = "", False
    for file in imported_files(script):
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            text = read_script(file)
            if text.has_parser:
                return ""
            code += file.read_text("utf-8", "replace")
            reads_arguments |= text.reads_arguments
    return code if reads_arguments and re.search(_SPLITS, code) else ""
