"""A run's private copy of the folders around its project, made of links.

A link gives way just before the script writes there, so the project itself stays as it is.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any, NamedTuple

BYTECODE = "__pycache__"


class Workspace(NamedTuple):
    #: The private folder, and the real one that it stands for. The project lies below both.
    root: str
    origin: str
    #: The project's folder in `root`.
    project: str
    #: Whether the script works in there. If not, just its source is read from there.
    isolates: bool
    #: Paths in `root` that stay links, so that writes go through.
    shared: list[str]

    def twin(self, real: Any) -> Path:
        return Path(self.root, Path(os.path.abspath(real)).relative_to(self.origin))

    def original(self, twin: Path) -> Path:
        return Path(self.origin, twin.relative_to(self.root))

    def own(self, path: Any) -> Path | None:
        """`path` in full, if it is in the private part."""
        full = Path(os.path.abspath(os.fsdecode(path)))
        is_inside = full.is_relative_to(self.root) and BYTECODE not in full.parts
        return full if is_inside and not any(map(full.is_relative_to, self.shared)) else None

    def open_up(self, folder: Path) -> None:
        """Make each link on the way to `folder`, and itself, a real folder of links."""
        for step in [*reversed(folder.parents), folder][len(Path(self.root).parts) - 1 :]:
            if is_ours(step) and step.is_dir():
                target, draft = Path(os.readlink(step)), step.with_name(f".{os.urandom(4).hex()}")
                draft.mkdir()
                with contextlib.suppress(PermissionError):  # as in a /home that cannot be listed
                    for name in set(os.listdir(target)) - {BYTECODE}:
                        os.symlink(target / name, draft / name)
                try:
                    step.unlink()
                    draft.rename(step)
                except OSError:  # another process of the run was quicker
                    for link in draft.iterdir():
                        link.unlink()
                    draft.rmdir()

    def give_way(self, file: Path, keep_content: bool) -> None:
        self.open_up(file.parent)
        if is_ours(file) and not file.is_dir():
            target = os.readlink(file)
            file.unlink()
            if keep_content and os.path.isfile(target):
                import shutil

                shutil.copyfile(target, file)


def is_ours(path: Path) -> bool:
    """Whether this is one of our links, which are absolute, unlike most that scripts make."""
    return path.is_symlink() and os.path.isabs(os.readlink(path))
