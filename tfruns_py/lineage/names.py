"""Names files and scripts for a run's lineage, and finds where the run's project is now."""

import contextlib
import functools
import os
import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tfruns_py.common import CODE_ENDINGS, Request, RunPaths, mask_text, saved_request
from tfruns_py.lineage.code import script_run_of
from tfruns_py.rundir import Lineage, Record
from tfruns_py.store import fetch
from tfruns_py.workspace import full_path, real_paths, was_isolated, workspace_of


@dataclass(frozen=True)
class Place:
    """A path that a script used, resolved."""

    #: Relative to the project or to the run's directory, or else absolute.
    name: str
    #: The file as the script finds it, and the real one that it stands for.
    file: Path
    real: Path
    #: Whether it is in a private copy of the project or in the run, where no other run sees it.
    is_private: bool


class Places:
    """Resolves the paths that a run's processes have noted."""

    def __init__(self, paths: RunPaths, request: Request) -> None:
        self._root, self._start = paths.root, request.project
        self._space = workspace_of(request) if was_isolated(request) else None
        self.project = real_paths(request)[0]
        self._real_folder = functools.cache(os.path.realpath)
        self.of = functools.cache(self._of)

    def _of(self, path: str) -> Place:
        real = file = full_path(self._start, path)
        if (name := _below(file, self._root)) is not None:
            return Place(name, file, file, True)
        space, is_private = self._space, False
        if space and (_below(file, space.root) is not None or space.own_folder(file)):
            real, is_private = space.original(file), space.is_private(file)
        elif _below(file, self.project) is None:  # it may lead there by a symlink
            unlinked = Path(self._real_folder(file.parent), file.name)
            real = file if _below(unlinked, self.project) is None else unlinked
        if (name := _below(real, self.project)) is None:
            outside = real if os.path.isabs(path) else os.path.relpath(real, self.project)
            name = Path(outside).as_posix()
        return Place(mask_text(name), file, real, is_private)


def _below(file: Path, folder: Path | str) -> str | None:
    """The file's path relative to `folder`, or None if outside. `pathlib` is too slow for this."""
    full, start = os.path.join(file, ""), os.path.join(folder, "")
    return (full[len(start) : -1].replace(os.sep, "/") or ".") if full.startswith(start) else None


def scripts_of(record: Record, project: Path) -> list[str]:
    """A run's script, and those that `-m` or its shell script names, relative to the project.

    A notebook's script is "".
    """
    names = [script := os.path.expanduser(record.script or "")]
    modules = (word.replace(".", "/") for key, word in pairwise(record.command) if key == "-m")
    names += [f"{module}.py" for module in modules if os.path.isfile(project / f"{module}.py")]
    if script.endswith(".sh"):
        with contextlib.suppress(OSError):
            text = (project / script).read_text(errors="replace")
            names += re.findall(r"(?<![\w$/.-])[\w./-]+\.py\b", text)
    return [name and os.path.relpath(full_path(project, name), project) for name in names]


def project_of(paths: RunPaths, record: Record, lineage: Lineage) -> Path | None:
    """Where a run's project is now: beside its store, at its old path, or the working directory."""
    folders = [full_path(paths.store_root, lineage.project), Path(lineage.was_in)]
    if not lineage.was_in:
        try:
            whole = script_run_of(paths)
            fetch([whole.root], lambda name: name.endswith("/request.json"))
            folders = [real_paths(saved_request(whole))[0]]
        except (OSError, ValueError, TypeError):  # an R run, or an imported one
            return None
    script = scripts_of(record, folders[-1])[0]
    with_script = (folder for folder in (*folders, Path.cwd()) if (folder / script).is_file())
    # A notebook or an installed command has no script file by which to recognise its project.
    places = folders[-1:] if script.endswith(CODE_ENDINGS) else reversed(folders)
    return next(with_script, None) or next(filter(Path.is_dir, places), None)
