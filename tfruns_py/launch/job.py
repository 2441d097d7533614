"""A job: all that a run needs, as plain data that is worked out from the options of `train`."""

import contextlib
import itertools
import os
import shutil
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from tfruns_py.collect import secret_options
from tfruns_py.common import (
    CAPTURE_KINDS,
    CONFIG_VARIABLE,
    MASK,
    NOTIFY_VARIABLE,
    Request,
    StrPath,
    known_secrets,
    learn_environment,
    load_unmasked,
    mask,
    mask_command,
    mask_message,
    plain,
    save_masked,
)
from tfruns_py.errors import FlagError, TfrunsError, suggestion
from tfruns_py.printed import Patterns, checked_patterns
from tfruns_py.rundir import Record, RequeueNote, Tags, as_tags
from tfruns_py.store import Store, find_store, store_at
from tfruns_py.tracking.flags import profiles_of, read_flags_file, read_project_file

FlagsGiven = Mapping[str, Any] | StrPath | None
#: All kinds or none, the kinds to keep on, or a mapping such as `{"files": False}`.
Capture = bool | str | Iterable[str] | Mapping[str, bool]

Script = StrPath | Sequence[StrPath]
T = TypeVar("T")

_BOOT = Path(__file__).parents[1] / "tracking" / "boot"
_INTERPRETERS = {".sh": "bash", ".ipynb": "jupyter execute", ".r": "Rscript"}


@dataclass(frozen=True, eq=False)
class Options:
    """What to run and how to record it, as the user gave that to `train` or `tune`."""

    script: Script
    args: Sequence[object] = ()
    config: str | None = None
    name: str | None = None
    tags: Tags = ()
    note: str | None = None
    properties: Mapping[str, Any] | None = None
    python: StrPath | None = None
    capture: Capture = True
    metrics: Patterns = ()
    runs_dir: StrPath | None = None


@dataclass(frozen=True)
class Job:
    """All that is needed to execute a run. It is saved as JSON, so that any process can do that."""

    store_root: str
    request: Request
    command: list[str]
    script: str | None
    #: As in the run's `Record`.
    kind: str = "script"
    name: str | None = None
    tags: Sequence[str] = ()
    note: str | None = None
    sweep: str | None = None
    parent: str | None = None
    built_on: Sequence[str] = ()
    prefix: str | None = None
    #: For an evaluation: the ids of the runs in which its results must get the same prefix, and the
    #: `eval_` columns that the evaluated runs already have.
    peers: Sequence[str] = ()
    taken_results: Sequence[str] = ()
    properties: Mapping[str, Any] = field(default_factory=dict)
    #: The options in `command` that take a secret although their names do not show it, and the
    #: index of each positional argument that seems to be a secret.
    secret_options: Sequence[str] = ()
    #: Whether the run works in a private copy of the project, and the absolute paths which that
    #: copy shares with the project.
    isolate: bool = False
    share: Sequence[str] = ()
    #: Other runs' files that the script may see. None means those that its flags and command name.
    shown: Sequence[str] | None = None
    #: Whether this is a rerun on current code and data, which must not use a stale run's cache.
    is_current: bool = False
    #: Whether the user resumed the run. It is false for an attempt after a Slurm requeue.
    is_resumed: bool = False

    @property
    def masked_command(self) -> list[str]:
        return mask_command(self.command, self.secret_options)

    def command_as_parsed(self, flags: Mapping[str, Any]) -> list[str]:
        """The masked command, once the script's parser has shown which arguments are secrets."""
        options, known = self.secret_options, known_secrets()
        values = set(map(str, flags.values()))  # a short password may be another flag's value too
        named = [option for option in options if not option.isdecimal()]
        words = mask_command(self.command, named)
        found = [
            str(index)
            for index, word in enumerate(self.command)
            if word in known.keys() - values and (words[index] == word or str(index) in options)
        ]
        if found and MASK in values:
            options = [*named, *found]
        return mask_command(self.command, options)

    @property
    def store(self) -> Store:
        return store_at(Path(self.store_root))

    @property
    def project(self) -> str:
        return self.request.project

    @property
    def script_file(self) -> Path | None:
        """The script's absolute path, or None for a command that names just a program."""
        if self.script and self.script.endswith(".sh"):
            return Path(os.path.abspath(Path(self.project, os.path.expanduser(self.script))))
        return Path(self.request.script) if self.request.script else None

    @property
    def requeue_note(self) -> RequeueNote:
        work = self.masked_command, mask(self.request.flags), *self.built_on
        return RequeueNote(self.store.work, *work)

    def learn_secrets(self) -> None:
        """Register the secrets in the command and flags, so that other files mask them too."""
        mask_command(self.command, self.secret_options)
        mask(self.request.flags)

    def with_flags(self, flags: dict[str, Any]) -> "Job":
        return replace(self, request=self.request._replace(flags=flags))

    def labelled(self, name: object, tags: Tags, note: object, properties: object = None) -> "Job":
        name, note = (None if text is None else str(text) for text in (name, note))
        return replace(
            self, name=name, tags=as_tags(tags), note=note, properties=plain(properties or {})
        )

    def record(self, status: str) -> Record:
        return Record(
            status,
            start=time.time(),
            name=self.name and mask_message(self.name, is_data=True),
            tags=[mask_message(tag, is_data=True) for tag in self.tags],
            note=self.note and mask_message(self.note, is_data=True),
            sweep=self.sweep,
            kind=self.kind,
            parent=self.parent,
            built_on=list(self.built_on),
            prefix=self.prefix,
            script=self.script,
            command=self.masked_command,
        )


def options_from(kind: type[T], arguments: Mapping[str, Any]) -> T:
    """Build the dataclass `kind` from the `arguments` that match its fields."""
    return kind(**{name: arguments[name] for name in kind.__annotations__ if name in arguments})


def make_job(options: Options, flags: FlagsGiven = None) -> Job:
    """Check the options, and make a job of them."""
    learn_environment()
    script, args = _with_interpreter(options.script, options.python), options.args
    command = _command(script, args, options.python)
    name = _script_name(options.script, args)
    request = make_request(flags, options.config, options.capture, _python_file(script, args))
    parser = request.script or f"{name.replace('.', os.sep)}.py"
    job = Job(
        str(find_store(options.runs_dir).root),
        request._replace(metrics=checked_patterns(options.metrics)),
        command,
        name,
        secret_options=secret_options(command, parser),
    )
    return job.labelled(options.name, options.tags, options.note, options.properties)


def save_job(job: Job, token: str, file: Path) -> str:
    """Save a job as masked JSON that only this user can read. Returns its secrets as text."""
    tree = {**vars(job), "request": job.request._asdict()}
    masked = {**mask(tree), "command": job.masked_command}
    return save_masked(file, {"token": token, "job": tree}, {"token": token, "job": masked}, 0o600)


def load_job(file: Path, secrets: str = "") -> Job:
    tree = load_unmasked(file, secrets)["job"]
    return Job(**{**tree, "request": Request(**tree["request"])})


def make_request(
    flags: FlagsGiven, config: str | None, capture: Capture, script: str | None = None
) -> Request:
    config = config or os.environ.get(CONFIG_VARIABLE) or None
    document = None
    # The script may not use flags.yml. If it does, `flags()` reports that the file is broken.
    with contextlib.suppress(*([] if config else [FlagError])):
        document = read_project_file()
    if config and document is not None:
        profiles_of(document, config)  # raises for an unknown profile, before there is a run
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


def words_of(args: Sequence[object]) -> list[str]:
    if isinstance(args, str):
        raise TfrunsError(f"args must be a list of words, such as {args.split()!r}.")
    return list(map(str, args))


def _with_interpreter(script: Script, python: StrPath | None) -> Script:
    """Turn a non-Python script into a command, by its `#!` line or else its file extension."""
    path = os.path.expanduser(script) if isinstance(script, str | os.PathLike) else ""
    ending, first_line = Path(path).suffix.lower(), ""
    with contextlib.suppress(OSError):
        if (not ending or ending in _INTERPRETERS) and os.path.isfile(path):
            with open(path, errors="replace") as file:
                first_line = file.readline(256) or "\n"
    program = first_line[2:] if first_line[:2] == "#!" else _INTERPRETERS.get(ending, "python")
    if not first_line or "python" in program:
        return script
    if python:
        raise TfrunsError(f"{path} is not Python, so it takes no python= or --python.")
    return [*program.split(), path]


def _command(script: Script, args: Sequence[object], python: StrPath | None) -> list[str]:
    words = words_of(args)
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
    return [*command, *words]


def _script_name(script: Script, args: Sequence[object]) -> str:
    """The script's path or, for a command, its own module, its .py or .sh file, or its program."""
    if isinstance(script, str | os.PathLike):
        return str(script)
    words = list(map(str, [*script, *args]))
    modules = [word for before, word in itertools.pairwise(words) if before == "-m"]
    own = [m for m in modules if os.path.isdir(m.split(".")[0]) or os.path.isfile(f"{m}.py")]
    files = [word for word in words if word.endswith((".py", ".sh")) and " " not in word]
    return [*own, *files, *modules, words[0]][0]


def _python_file(script: Script, args: Sequence[object]) -> str | None:
    """The absolute path of the Python script that gets the flags, if the command names one."""
    name = os.path.expanduser(_script_name(script, args))
    is_python = isinstance(script, str | os.PathLike) or name.endswith(".py")
    return os.path.abspath(name) if is_python and os.path.isfile(name) else None


def build_environment(variables: Mapping[str, str]) -> dict[str, str]:
    search_path = os.pathsep.join(filter(None, [str(_BOOT), os.environ.get("PYTHONPATH")]))
    # On Windows, Python writes to a pipe in a legacy code page, and fails on other characters.
    encoding = {"PYTHONIOENCODING": "utf-8"} if sys.platform == "win32" else {}
    inherited = {name: value for name, value in os.environ.items() if name != NOTIFY_VARIABLE}
    return {**inherited, **variables, **encoding, "PYTHONPATH": search_path}


def refuse_on_windows() -> None:
    """Raise on Windows, where isolation, detaching and stopping could harm a project or a run.

    A private copy depends on a mark in its symlinks, which Windows drops. Detaching needs the
    worker's process id, but a virtual environment gives its launcher's id. Stopping needs signals.
    """
    if sys.platform == "win32":
        raise TfrunsError(
            "On Windows, runs can be recorded and queried. But sweeps, reruns, resuming, parent and"
            " into, detached and queued runs, and stop need Linux or macOS. Use WSL for those."
        )
