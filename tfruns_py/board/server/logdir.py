"""The folder that TensorBoard reads as its `--logdir`, with a link for each selected run.

`--logdir_spec` needs no folder, but mangles commas and colons, and turns the fast loader off.
"""

import contextlib
import os
import re
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tfruns_py.board.server.entries import Names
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
    """Has the runs that any view of the board shows, and no others."""

    def __init__(self, scratch: Path, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self.root = scratch / "view"
        self.root.mkdir()
        #: Each folder's name here. TensorBoard would stay stale on a name that was used again.
        self.keys = Names()
        self._held: dict[object, Mapping[str, Contents]] = {}
        self._changing = threading.Lock()
        self._most_files = _raise_open_file_limit() - _SPARE_DESCRIPTORS

    def hold(self, view: object, contents: Mapping[str, Contents]) -> None:
        """Make each folder appear under its key, in place of those that `view` had."""
        with self._changing:
            others = {other: held for other, held in self._held.items() if other is not view}
            rest = {key: found for held in others.values() for key, found in held.items()}
            own, after = self._held.get(view, {}), {**rest, **contents}
            self._check_room(after.values())
            for key in own.keys() - after.keys():
                _remove(self.root / key)
            for key, found in contents.items():
                if found != own.get(key) and any(map(_is_in_tf, found.projector_configs)):
                    let_projector_read_checkpoints(self._tell)
                self._place(found, self.root / key, is_new=key not in own and key not in rest)
            self._held = others | ({view: contents} if contents else {})

    def _check_room(self, contents: Iterable[Contents]) -> None:
        count = sum(len(found.events + found.system) for found in contents)
        if count > self._most_files:  # the fast loader would leave the rest out without a word
            raise BoardError(
                f"These runs have {count:,} event files, and the limit on open files leaves room"
                f" for {self._most_files:,}. Select fewer, or raise it with `ulimit -Hn`."
            )

    def _place(self, found: Contents, link: Path, is_new: bool) -> None:
        if is_new:
            with contextlib.suppress(OSError):
                link.symlink_to(found.folder, target_is_directory=True)
        if not link.is_symlink():
            assets = (files_under(config.parent) for config in found.projector_configs)
            for files in (found.events, found.system, *assets):
                _mirror(files, found.folder, link)


def gather_profiles(contents: Mapping[str, Contents], tree: Path) -> None:
    """The profiler follows no link, and writes beside what it reads, so it has a tree apart."""
    for stale in {*tree.glob("*")} - {tree / key for key in contents}:
        _remove(stale)
    for key, found in contents.items():
        _mirror(found.profiles, found.folder, tree / key)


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
