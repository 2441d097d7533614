"""An installed trainer, such as `trl sft`, has flags as a script has. A launcher has none."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path

from tfruns_py.tracking.recorder import Recorder

_LAUNCHING = re.compile(r"-m|--module|--no[-_]python|[^-].*\.(py|sh|ipynb)")
_ENTRY_POINT = re.compile(r"^\s*from (\w+)[\w.]* import \w+$", re.MULTILINE)


def is_launching(words: list[str]) -> bool:
    """Whether these arguments name another program to run, as those of `torchrun` do."""
    return any(map(_LAUNCHING.fullmatch, words))


def is_the_command(run: Recorder, path: str) -> bool:
    """Whether this file is a part of the program that the run's command names or hands on to."""
    main = getattr(sys.modules["__main__"], "__file__", None)
    if run.request.script or run.request.is_block or not main:
        return False
    if "command" not in run.whole.memory:
        run.whole.memory["command"] = None  # meanwhile, since to read a file raises audit events
        run.whole.memory["command"] = _package_if_the_command(run, Path(main))
    if (package := run.whole.memory["command"]) is None:
        return False
    folders = getattr(sys.modules.get(package), "__path__", ())
    is_inside = any(map(Path(path).is_relative_to, folders))
    return is_inside or path in (main, getattr(sys.modules.get(package), "__file__", None))


def _package_if_the_command(run: Recorder, main: Path) -> str | None:
    """The top package of this process's program, unless that is a launcher or a helper."""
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
