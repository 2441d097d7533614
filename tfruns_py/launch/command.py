"""The command line and environment that a script is started with."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfruns_py import record
from tfruns_py.errors import TfrunsError
from tfruns_py.rundir.store import StrPath

Script = StrPath | Sequence[StrPath]

_BOOT = Path(record.__file__).with_name("boot")


def build_command(script: Script, args: Sequence[object], python: StrPath | None) -> list[str]:
    if isinstance(args, str):
        raise TfrunsError(f"args must be a list of words, such as {args.split()!r}.")
    if isinstance(script, str | os.PathLike):
        path = os.path.expanduser(script)
        if not os.path.exists(path):
            raise TfrunsError(f"There is no script {path!r} in {Path.cwd()}.")
        command = [os.path.expanduser(python or sys.executable), path]
    elif python:
        raise TfrunsError("python= is for a script. In a command, name the interpreter yourself.")
    else:
        command = [str(word) for word in script]
    if not command or not shutil.which(command[0]):
        raise TfrunsError(f"There is no program {''.join(command[:1])!r} to run.")
    return [*command, *map(str, args)]


def script_name(script: Script) -> str:
    """The script, or a command's first Python or shell file, or else its program."""
    words = [str(script)] if isinstance(script, str | os.PathLike) else list(map(str, script))
    files = (word for word in words if word.endswith((".py", ".sh")) and " " not in word)
    return next(files, words[0])


def python_file(script: Script) -> str | None:
    """The file that takes the flags, where the command shows which that is."""
    name = os.path.expanduser(script_name(script))
    is_python = isinstance(script, str | os.PathLike) or name.endswith(".py")
    return os.path.abspath(name) if is_python and os.path.isfile(name) else None


def build_environment(variables: Mapping[str, str]) -> dict[str, str]:
    search_path = os.pathsep.join(filter(None, [str(_BOOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, **variables, "PYTHONPATH": search_path}
