"""The command line and environment that a script is started with."""

import itertools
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
_RUNNERS = {".sh": "bash", ".ipynb": "jupyter execute", ".r": "Rscript"}


def build_command(script: Script, args: Sequence[object], python: StrPath | None) -> list[str]:
    if isinstance(args, str):
        raise TfrunsError(f"args must be a list of words, such as {args.split()!r}.")
    if isinstance(script, str | os.PathLike):
        path = os.path.expanduser(script)
        if not os.path.exists(path):
            raise TfrunsError(f"There is no script {path!r} in {Path.cwd()}.")
        if runner := _RUNNERS.get(Path(path).suffix.lower()):
            raise TfrunsError(f"{path} is not Python. Name the program too, as in: {runner} {path}")
        command = [os.path.expanduser(python or sys.executable), path]
    elif python:
        raise TfrunsError("python= is for a script. In a command, name the interpreter yourself.")
    else:
        command = [str(word) for word in script]
    if not command or not shutil.which(command[0]):
        raise TfrunsError(f"There is no program {''.join(command[:1])!r} to run.")
    return [*command, *map(str, args)]


def script_name(script: Script, args: Sequence[object]) -> str:
    """The script, or a command's first Python or shell file, or its module, or its program."""
    if isinstance(script, str | os.PathLike):
        return str(script)
    words = list(map(str, [*script, *args]))
    modules = [word for before, word in itertools.pairwise(words) if before == "-m"]
    own = [m for m in modules if os.path.isdir(m.split(".")[0]) or os.path.isfile(f"{m}.py")]
    files = [word for word in words if word.endswith((".py", ".sh")) and " " not in word]
    return [*own, *files, *modules, words[0]][0]


def python_file(script: Script, args: Sequence[object]) -> str | None:
    """The file that takes the flags, where the command shows which that is."""
    name = os.path.expanduser(script_name(script, args))
    is_python = isinstance(script, str | os.PathLike) or name.endswith(".py")
    return os.path.abspath(name) if is_python and os.path.isfile(name) else None


def build_environment(variables: Mapping[str, str]) -> dict[str, str]:
    search_path = os.pathsep.join(filter(None, [str(_BOOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, **variables, "PYTHONPATH": search_path}
