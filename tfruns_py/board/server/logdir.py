"""Lists the files of the runs that a board shows, and keeps a folder with a symlink to each run.

That folder is TensorBoard's `--logdir`, for the plugins that read files by themselves.
"""

import contextlib
import os
import re
import shutil
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tfruns_py.board.server.legend import Names
from tfruns_py.common import EVENTS, RunPaths
from tfruns_py.rundir import (
    UNLABELLED,
    Curve,
    added_curves,
    catch_up,
    curve_sources,
    evaluations_with_media,
    event_files,
    files_under,
    system_files,
)


@dataclass(frozen=True)
class Contents:
    """The files that TensorBoard's dashboards read in one run or log folder."""

    folder: Path
    events: list[Path]
    profiles: list[Path]
    projector_configs: list[Path]
    debugger_dumps: list[Path]
    #: The event files of the system curves. Those of printed numbers, if used, are in `events`.
    system: list[Path]
    #: The curves in `events` to hide, and the run's curves that are not in `events`.
    left_out: set[str]
    added: dict[str, Curve] = field(compare=False)
    #: The event files of evaluations that logged images or tables, each with its label.
    evaluated: dict[Path, str]


def list_contents(folder: Path) -> Contents:
    files, paths = files_under(folder), RunPaths(folder)
    sources = curve_sources(paths, [file for file in files if EVENTS in file.name], live=True)
    return Contents(
        folder,
        sources.files,
        [file for file in files if file.parts[-4:-2] == ("plugins", "profile")],
        [file for file in files if file.name == "projector_config.pbtxt"],
        [file.parent for file in files if re.fullmatch(r"tfdbg_events.*\.metadata", file.name)],
        system_files(paths),
        sources.left_out,
        added_curves(sources),
        {
            file: each.label or UNLABELLED
            for each in evaluations_with_media(paths)
            for file in event_files(paths.evaluations / each.id)
        },
    )


class LogDir:
    """The folder of symlinks. It holds exactly the runs that the board or an open link shows."""

    def __init__(self, scratch: Path, load_tensorflow: Callable[[], None]) -> None:
        """`load_tensorflow` is called when a run has embeddings in a TensorFlow checkpoint."""
        self._load_tensorflow = load_tensorflow
        self.root = scratch / "logdir"
        self.root.mkdir()
        #: The symlinks' names. None is reused, since TensorBoard would go on showing the old data.
        self.keys = Names()
        self._held: dict[object, Mapping[str, Contents]] = {}
        self._changing = threading.Lock()
        #: Set when the list of event files has changed.
        self.changed = threading.Event()

    def event_folders(self) -> dict[str, tuple[Path, list[Path]]]:
        """Map each event folder's path under `root` to its run directory and its event files."""
        contents = {key: found for held in self._held.values() for key, found in held.items()}
        folders: dict[str, tuple[Path, list[Path]]] = {}
        for key, found in contents.items():
            for file in (*found.events, *found.system, *found.evaluated):
                name = os.path.join(key, *file.parts[len(found.folder.parts) : -1])
                folders.setdefault(name, (found.folder, []))[1].append(file)
        return folders

    def hold(self, holder: object, contents: Mapping[str, Contents]) -> None:
        """Link each folder under its key, and remove the links that only `holder` had before."""
        with self._changing:
            others = {other: held for other, held in self._held.items() if other is not holder}
            rest = {key: found for held in others.values() for key, found in held.items()}
            own, after = self._held.get(holder, {}), {**rest, **contents}
            for key in own.keys() - after.keys():
                _remove(self.root / key)
            for key, found in contents.items():
                if found != own.get(key) and any(map(_needs_tensorflow, found.projector_configs)):
                    self._load_tensorflow()
                self._place(found, self.root / key, is_new=key not in own and key not in rest)
            self._held = others | ({holder: contents} if contents else {})
            if contents != own:
                self.changed.set()

    def _place(self, found: Contents, link: Path, is_new: bool) -> None:
        """Make the symlink. Where that is not possible, copy the projector's files instead."""
        if is_new:
            with contextlib.suppress(OSError):
                link.symlink_to(found.folder, target_is_directory=True)
        if not link.is_symlink():
            for config in found.projector_configs:
                _keep_copies(files_under(config.parent), found.folder, link)


def gather_profiles(contents: Mapping[str, Contents], tree: Path) -> None:
    """Copy profiles to `tree`. The profiler follows no symlink, and writes beside its input."""
    for stale in {*tree.glob("*")} - {tree / key for key in contents}:
        _remove(stale)
    for key, found in contents.items():
        _keep_copies(found.profiles, found.folder, tree / key)


def _keep_copies(files: Iterable[Path], folder: Path, to: Path) -> None:
    for file in files:
        with contextlib.suppress(OSError):
            if to.parent.is_dir():  # or the board has stopped
                catch_up(to / file.relative_to(folder), file)


def _remove(path: Path) -> None:
    if path.is_symlink():
        path.unlink()
    else:
        shutil.rmtree(path, ignore_errors=True)


def _needs_tensorflow(config: Path) -> bool:
    """Whether a projector config has an embedding that is stored in a TensorFlow checkpoint."""
    with contextlib.suppress(OSError):
        text = config.read_bytes()
        return text.count(b"embeddings {") > text.count(b"tensor_path:")
    return False
