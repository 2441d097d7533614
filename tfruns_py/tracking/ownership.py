"""Tells the user's own files, script and calls from those of libraries and other programs.

An installed trainer, such as `trl sft`, has flags like a script. A launcher (`torchrun`) has none.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from pathlib import Path
from types import FrameType
from typing import Any

from tfruns_py.common import CONFIG_ENDINGS, INSTALLED, name_in_project
from tfruns_py.tracking.recorder import Recorder

_LAUNCHING = re.compile(r"-m|--module|--no[-_]python|[^-].*\.(py|sh|ipynb)")
_ENTRY_POINT = re.compile(r"^\s*from (\w+)[\w.]* import \w+$", re.MULTILINE)


def in_project(run: Recorder, path: Any, root: str | None = None) -> str | None:
    """The path relative to the project, or None if it is outside the project or inside the run."""
    is_in_run = os.path.abspath(os.fsdecode(path)).startswith(run.whole.prefix)
    return None if is_in_run else name_in_project(path, root or run.request.project)


def is_own(run: Recorder, path: Any) -> bool:
    """Whether this is the script, or lies in the project or beside the script."""
    text, script = os.fsdecode(path), run.request.script
    if text.startswith(("<", *INSTALLED)):
        return False
    roots = [run.request.project, script and os.path.dirname(script)]
    roots += [run.workspace.project] if run.workspace else []
    return any(in_project(run, text, root) for root in roots if root) or is_script(run, text)


def has_flags(run: Recorder, path: str) -> bool:
    """Whether the options of a parser in this file are the run's flags."""
    return (is_own(run, path) or is_the_command(run, path)) and takes_flags(run)


def is_script(run: Recorder, path: str) -> bool:
    """Whether this is the run's script. A relative path may date from before a `chdir`."""
    script = run.request.script or ""
    if os.path.basename(path) != os.path.basename(script):
        return False
    spellings = (path, os.path.join(run.request.project, path))
    return os.path.realpath(script) in map(os.path.realpath, spellings)


def takes_flags(run: Recorder) -> bool:
    """Whether this process's flags are recorded: it runs the script or another project script."""
    return run.is_guest or run.request.script is None or is_script(run, "".join(sys.argv[:1]))


def is_worker() -> bool:
    return "--multiprocessing-fork" in sys.argv or "__mp_main__" in sys.modules


def caller_is_own(run: Recorder, *libraries: str, making: object = None) -> bool:
    """Whether the user's code made the current call, directly or only through `libraries`.

    The `__init__` methods of the object `making` may also lie in between.
    """
    between = tuple(f"{name}." for name in (*libraries, "tfruns_py"))
    frame: FrameType | None = sys._getframe()
    while frame:
        is_between = f"{frame.f_globals.get('__name__')}.".startswith(between)
        is_subclass = frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is making
        if is_own(run, frame.f_code.co_filename) or is_the_command(run, frame.f_code.co_filename):
            return takes_flags(run)
        is_text = frame.f_code.co_filename == "<string>"  # code from `exec` counts as its caller
        if not (is_between or is_subclass or is_text):
            return False
        frame = frame.f_back
    return False


def loaded_files(run: Recorder) -> dict[str, Path]:
    """The script, and then the project's code and config files that it has loaded so far."""
    return dict(run.whole.memory.get("loaded", {}))


def loaded_code(run: Recorder) -> str:
    files = loaded_files(run)
    return "\n".join(text_of(files[name]) for name in files if not name.endswith(CONFIG_ENDINGS))


def text_of(file: Path, most: int | None = None) -> str:
    """Up to `most` characters of a file, or nothing if it cannot be read."""
    with contextlib.suppress(OSError):
        if file.is_file():  # not a pipe, which can be read only once
            with file.open(encoding="utf-8", errors="replace") as text:
                return text.read(most)
    return ""


# Installed programs


def is_launching(words: list[str]) -> bool:
    """Whether these arguments name another program to run, as those of `torchrun` do."""
    return any(map(_LAUNCHING.fullmatch, words))


def is_the_command(run: Recorder, path: str) -> bool:
    """Whether this file belongs to the installed program that the run's command starts."""
    main = getattr(sys.modules["__main__"], "__file__", None)
    if run.request.script or run.request.is_block or not main:
        return False
    if "command" not in run.whole.memory:
        run.whole.memory["command"] = None  # set first, since reading a file calls this again
        run.whole.memory["command"] = _package_if_the_command(run, Path(main))
    if (package := run.whole.memory["command"]) is None:
        return False
    folders = getattr(sys.modules.get(package), "__path__", ())
    is_inside = any(map(Path(path).is_relative_to, folders))
    return is_inside or path in (main, getattr(sys.modules.get(package), "__file__", None))


def _package_if_the_command(run: Recorder, main: Path) -> str | None:
    """The top-level package of this process's program, or None for a launcher or a helper."""
    record, words = json.loads(run.whole.paths.record.read_bytes()), sys.argv[1:]
    named, typed = record["script"], record["command"][1:]
    if named.endswith(".sh") or is_launching(words):
        return None
    packages = [folder.name for folder in main.parents if (folder / "__init__.py").is_file()]
    if not packages and main.suffix != ".py":  # a console script imports its package's function
        packages = _ENTRY_POINT.findall(main.read_text("utf-8", "replace"))
    package = packages[-1] if packages else ""
    program = Path(named).name  # `trl`, `llamafactory-cli` or `axolotl.cli.train`
    is_named = main.name == program or bool(package and program.startswith(package))
    is_handed_on = _options(words) == _options(typed) and (not words or words[-1] in typed)
    return package if is_named or is_handed_on else None


def _options(words: list[str]) -> set[str]:
    return {word.partition("=")[0] for word in words if word.startswith("--")}


class OwnRead(str):
    """Marks a path that we open ourselves, so that it is not recorded as an input of the script."""
