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
from typing import Any, NamedTuple

from tfruns_py.collect import secret_options
from tfruns_py.common import (
    CAPTURE_KINDS,
    CONFIG_VARIABLE,
    MASK,
    Request,
    RunPaths,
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
from tfruns_py.launch.windows import refuse_on_windows
from tfruns_py.printed import Patterns, checked_patterns
from tfruns_py.rundir import Record, Tags, as_tags
from tfruns_py.store import Store, find_store, store_at
from tfruns_py.tracking.flags import profiles_of, read_flags_file, read_project_file

FlagsGiven = Mapping[str, Any] | StrPath | None
#: All kinds or none, the kinds to keep on, or a mapping such as `{"files": False}`.
Capture = bool | str | Iterable[str] | Mapping[str, bool]

Script = StrPath | Sequence[StrPath]

_BOOT = Path(__file__).parents[1] / "tracking" / "boot"
_RUNNERS = {".sh": "bash", ".ipynb": "jupyter execute", ".r": "Rscript"}


class SavedSource(NamedTuple):
    folder: str
    isolate: bool
    share: list[str]


@dataclass(frozen=True)
class Job:
    """Every field is JSON, so that a thread, an executor and a Slurm node can all take it."""

    store_root: str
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
    run_dir: str | None = None
    #: The options in `command` that take a secret, though their spelling does not show it, and
    #: the index of each positional argument that seems to be one.
    secret_options: Sequence[str] = ()
    #: The runs whose files the script finds in its project, as in a `Record`.
    built_on: Sequence[str] = field(default_factory=list)
    #: Whether it is an evaluation, whose results go into the last of those.
    is_evaluation: bool = False
    #: Whether `resume` made it, so that its directory has a run already.
    is_resumed: bool = False

    def __post_init__(self) -> None:
        if self.source or self.built_on:  # as has every job for a private copy or the background
            refuse_on_windows()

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

    def make_run_dir(self) -> RunPaths:
        """A new directory for its run, unless one was made in advance."""
        if self.run_dir:
            return RunPaths(Path(self.run_dir))
        return self.store.new_run_dir(time.time(), is_hidden=self.is_evaluation)

    def record(self, status: str) -> Record:
        return Record(
            status,
            start=time.time(),
            name=self.name and mask_message(self.name, is_data=True),
            tags=[mask_message(tag, is_data=True) for tag in self.tags],
            sweep=self.sweep,
            kind="evaluation"
            if self.is_evaluation
            else "block"
            if self.request.is_block
            else "script",
            parent=self.parent,
            built_on=list(self.built_on),
            source=self.source and list(self.source),
            script=self.script,
            command=self.masked_command,
        )


def make_job(
    script: Script,
    flags: FlagsGiven,
    args: Sequence[object],
    config: str | None,
    name: str | None,
    tags: Tags,
    properties: Mapping[str, Any] | None,
    python: StrPath | None,
    capture: Capture,
    runs_dir: StrPath | None,
    metrics: Patterns = (),
) -> Job:
    """Check `train`'s arguments, and make a job of them."""
    learn_environment()
    command = build_command(script, args, python)
    request = make_request(flags, config, capture, python_file(script, args))
    request = request._replace(metrics=checked_patterns(metrics))
    labels = None if name is None else str(name), as_tags(tags), plain(properties or {})
    root, named = str(find_store(runs_dir).root), script_name(script, args)
    parser = request.script or f"{named.replace('.', os.sep)}.py"
    return Job(
        root, request, command, named, *labels, secret_options=secret_options(command, parser)
    )


def save_jobs(file: Path, jobs: Sequence[Job]) -> dict[str, str]:
    """Write jobs as JSON, and return the environment variable that has their secrets."""
    trees = [{**vars(job), "request": job.request._asdict()} for job in jobs]
    masked = [{**mask(t), "command": j.masked_command} for t, j in zip(trees, jobs, strict=True)]
    return save_masked(file, trees, masked)


def load_job(file: Path, index: int) -> Job:
    tree = load_unmasked(file)[index]
    source = tree["source"] and SavedSource(*tree["source"])
    return Job(**{**tree, "request": Request(**tree["request"]), "source": source})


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


def words_of(args: Sequence[object]) -> list[str]:
    if isinstance(args, str):
        raise TfrunsError(f"args must be a list of words, such as {args.split()!r}.")
    return list(map(str, args))


def build_command(script: Script, args: Sequence[object], python: StrPath | None) -> list[str]:
    words = words_of(args)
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
    return [*command, *words]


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
    # On Windows, Python writes to a pipe in a legacy code page, and fails on other characters.
    encoding = {"PYTHONIOENCODING": "utf-8"} if sys.platform == "win32" else {}
    return {**os.environ, **variables, **encoding, "PYTHONPATH": search_path}
