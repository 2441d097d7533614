"""All that a run needs, worked out before it starts. It can be sent to another machine."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfruns_py.launch.asking import Capture, FlagsGiven, make_request
from tfruns_py.launch.command import Script, build_command, python_file, script_name
from tfruns_py.record.paths import RunPaths
from tfruns_py.record.request import Request
from tfruns_py.record.secrets import mask_command
from tfruns_py.record.values import plain
from tfruns_py.record.workspace import Workspace
from tfruns_py.rundir.labels import Tags, as_tags
from tfruns_py.rundir.record import Record
from tfruns_py.rundir.store import Store, StrPath, find_store


@dataclass(frozen=True)
class Source:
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
    source: Source | None = None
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
