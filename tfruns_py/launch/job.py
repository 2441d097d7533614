"""A job: all that a run needs, as plain data that is worked out before the run starts."""

import contextlib
import itertools
import os
import shutil
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfruns_py import record
from tfruns_py.errors import FlagError, TfrunsError, suggestion
from tfruns_py.isolation.workspace import Workspace
from tfruns_py.layout.paths import RunPaths
from tfruns_py.layout.request import CAPTURE_KINDS, Request
from tfruns_py.layout.secrets import mask_command
from tfruns_py.layout.values import plain
from tfruns_py.record.flags.files import (
    CONFIG_VARIABLE,
    profiles_of,
    read_flags_file,
    read_project_file,
)
from tfruns_py.rundir.record import Record, Tags, as_tags
from tfruns_py.store.folder import Store, StrPath, find_store

FlagsGiven = Mapping[str, Any] | StrPath | None
#: All kinds or none, the kinds to keep on, or a mapping such as `{"files": False}`.
Capture = bool | str | Iterable[str] | Mapping[str, bool]

Script = StrPath | Sequence[StrPath]

_BOOT = Path(record.__file__).with_name("boot")
_RUNNERS = {".sh": "bash", ".ipynb": "jupyter execute", ".r": "Rscript"}


@dataclass(frozen=True)
class SavedSource:
    """Saved source to run from, in place of the project's own."""

    saved: RunPaths
    isolate: bool
    #: The absolute paths that stay in common.
    share: Sequence[Path] = ()


@dataclass(frozen=True)
class Job:
    store: Store
    request: Request
    command: list[str]
    script: str | None
    name: str | None = None
    tags: Sequence[str] = ()
    properties: Mapping[str, Any] = field(default_factory=dict)
    sweep: str | None = None
    parent: str | None = None
    source: SavedSource | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    #: Its directory, where that was made in advance.
    run_dir: Path | None = None

    @property
    def project(self) -> str:
        return self.request.project

    @property
    def script_file(self) -> Path | None:
        """None for a command that names just a program."""
        if self.script and self.script.endswith(".sh"):
            return Path(os.path.abspath(Path(self.project, os.path.expanduser(self.script))))
        return Path(self.request.script) if self.request.script else None

    def record(self, status: str) -> Record:
        return Record(
            status,
            start=time.time(),
            name=None if self.name is None else str(self.name),
            tags=list(self.tags),
            sweep=self.sweep,
            parent=self.parent,
            script=self.script,
            command=mask_command(self.command),
        )

    def request_in(self, space: Workspace | None) -> Request:
        if space is None:
            return self.request
        script = self.request.script and str(space.twin(self.request.script))
        request = self.request._replace(script=script, workspace=space)
        if not space.isolates:
            return request
        # The hooks that see files being written are the ones that make links give way.
        return request._replace(project=space.project, capture=sorted({*request.capture, "files"}))


def make_job(
    script: Script,
    flags: FlagsGiven,
    *,
    args: Sequence[object],
    config: str | None,
    name: str | None,
    tags: Tags,
    properties: Mapping[str, Any] | None,
    python: StrPath | None,
    capture: Capture,
    runs_dir: StrPath | None,
) -> Job:
    """From `train`'s arguments."""
    command = build_command(script, args, python)
    request = make_request(flags, config, capture, python_file(script, args))
    labels = name, as_tags(tags), plain(properties or {})
    return Job(find_store(runs_dir), request, command, script_name(script, args), *labels)


def make_request(
    flags: FlagsGiven, config: str | None, capture: Capture, script: str | None = None
) -> Request:
    config = config or os.environ.get(CONFIG_VARIABLE) or None
    document = None
    # A broken file may be nothing to this script. If it matters, `flags()` will say so.
    with contextlib.suppress(*([] if config else [FlagError])):
        document = read_project_file()
    if config and document is not None:
        profiles_of(document, config)  # a mistyped name stops here, before there is a run
    return Request(given_flags(flags), config, document, _kinds(capture), os.getcwd(), script)


def given_flags(flags: FlagsGiven) -> dict[str, Any]:
    if isinstance(flags, str | os.PathLike):
        return read_flags_file(Path(flags).expanduser())
    if flags is not None and not isinstance(flags, Mapping):
        raise TfrunsError(f"flags must be a mapping, or a YAML or JSON file, not {flags!r:.60}.")
    return dict(plain(flags or {}, keep_untyped=True))


def _kinds(capture: Capture) -> list[str]:
    if isinstance(capture, bool):
        return list(CAPTURE_KINDS) if capture else []
    named = [capture] if isinstance(capture, str) else list(capture)
    for kind in named:
        if kind not in CAPTURE_KINDS:
            raise TfrunsError(f"No kind of capture {kind!r}. {suggestion(kind, CAPTURE_KINDS)}")
    if isinstance(capture, Mapping):
        return [kind for kind in CAPTURE_KINDS if capture.get(kind, True)]
    return named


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
