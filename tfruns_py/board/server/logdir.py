"""The folder that TensorBoard reads as its `--logdir`, with a link for each selected run.

`--logdir_spec` needs no folder, but mangles commas and colons, and turns the fast loader off.
"""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tfruns_py.board.tensorboard.without_tensorflow import let_projector_read_checkpoints
from tfruns_py.errors import BoardError
from tfruns_py.layout import EVENTS, RunPaths
from tfruns_py.rundir import catch_up, events_in, files_under, printed_files, system_folder

_SPARE_DESCRIPTORS = 100


@dataclass(frozen=True)
class Contents:
    """The files in a folder that some dashboard reads."""

    folder: Path
    events: list[Path]
    profiles: list[Path]
    projector_configs: list[Path]
    debugger_dumps: list[Path]
    #: The event files of the system curves. Those of printed numbers that count are in `events`.
    system: list[Path]


def list_contents(folder: Path) -> Contents:
    files, paths = files_under(folder), RunPaths(folder)
    logged = [file for file in files if EVENTS in file.name]
    return Contents(
        folder,
        logged + printed_files(paths, logged),
        [file for file in files if file.parts[-4:-2] == ("plugins", "profile")],
        [file for file in files if file.name == "projector_config.pbtxt"],
        [file.parent for file in files if re.fullmatch(r"tfdbg_events.*\.metadata", file.name)],
        events_in(system_folder(paths)),
    )


class LogDir:
    def __init__(self, scratch: Path, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self.root = scratch / "view"
        #: The profiler follows no link, and writes beside what it reads, so it has a tree apart.
        self.profiles = scratch / "profiles"
        self.contents: Mapping[str, Contents] = {}
        self.root.mkdir()
        self.profiles.mkdir()
        self._most_files = _raise_open_file_limit() - _SPARE_DESCRIPTORS

    def update(self, contents: Mapping[str, Contents]) -> None:
        """Make each folder appear under its key, and remove the others."""
        count = sum(len(found.events + found.system) for found in contents.values())
        if count > self._most_files:  # the fast loader would leave the rest out without a word
            raise BoardError(
                f"These runs have {count:,} event files, and the limit on open files leaves room"
                f" for {self._most_files:,}. Select fewer, or raise it with `ulimit -Hn`."
            )
        for key in self.contents.keys() - contents.keys():
            _remove(self.root / key)
            _remove(self.profiles / key)
        for key, found in contents.items():
            if found != self.contents.get(key) and any(map(_is_in_tf, found.projector_configs)):
                let_projector_read_checkpoints(self._tell)
            if key not in self.contents:
                with contextlib.suppress(OSError):
                    (self.root / key).symlink_to(found.folder, target_is_directory=True)
            if not (self.root / key).is_symlink():
                assets = (files_under(config.parent) for config in found.projector_configs)
                for files in (found.events, found.system, *assets):
                    _mirror(files, found.folder, self.root / key)
        self.contents = contents

    def gather_profiles(self) -> None:
        for key, found in self.contents.items():
            _mirror(found.profiles, found.folder, self.profiles / key)


def _mirror(files: Iterable[Path], folder: Path, to: Path) -> None:
    for file in files:
        with contextlib.suppress(OSError):
            if to.parent.is_dir():  # or the board has stopped
                catch_up(to / file.relative_to(folder), file)


def _remove(path: Path) -> None:
    if path.is_symlink():
        path.unlink()
    else:
        shutil.rmtree(path, ignore_errors=True)


def _is_in_tf(config: Path) -> bool:
    """Whether some embedding is in a checkpoint, and not in a file of its own."""
    with contextlib.suppress(OSError):
        text = config.read_bytes()
        return text.count(b"embeddings {") > text.count(b"tensor_path:")
    return False


def _raise_open_file_limit() -> int:
    if sys.platform == "win32":
        return sys.maxsize  # it has no fast loader, and the other keeps no file open

    import resource

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for soft in (10240, hard):  # macOS calls the hard limit infinite, and may refuse that
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return os.sysconf("SC_OPEN_MAX") % sys.maxsize
