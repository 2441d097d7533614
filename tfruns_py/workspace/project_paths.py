"""Rewrites absolute paths into the project, so that they point into a run's private copy.

Otherwise the runs of a sweep with `--out $PWD/out` would all write the same files. Paths are
replaced as text, in arguments, flags, environment variables and source, so native code gets the
private path too.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfruns_py.common import Request, Untyped
from tfruns_py.workspace.layout import Layout
from tfruns_py.workspace.snapshot import Snapshot

#: A path does not start after a name, a `..` or a URL's scheme. It ends at a space or punctuation.
_START, _REST = r"(?<![\w./~})\]*-])", r"""[^\s"'`,;:=()\[\]{}<>|&]*"""
_HOME = r"~|\$HOME|\$\{HOME\}"
_NO_SETTINGS = ("HOME", "OLDPWD", "PATH", "PWD", "TMPDIR")


class ProjectPaths:
    def __init__(self, space: Layout) -> None:
        self._space, self._project = space, space.real_project
        # These two paths may contain spaces or brackets, which end any other path.
        known = "|".join(map(re.escape, (space.root, str(self._project))))
        self._path = re.compile(rf"{_START}({known}|({_HOME})?/){_REST}")

    def made_private(self, text: str) -> str:
        """Rewrite each path in `text` that leads into the project, directly or by a symlink."""
        return self._path.sub(lambda found: self._private(found[0]), text)

    def in_request(self, request: Request) -> Request:
        names = ("flags", "flags_file", "saved_flags")
        return request._replace(**{name: self._in_values(getattr(request, name)) for name in names})

    def _in_values(self, tree: Any) -> Any:
        if isinstance(tree, Untyped):
            return Untyped(self.made_private(tree.text))
        if isinstance(tree, dict):
            return {name: self._in_values(value) for name, value in tree.items()}
        if isinstance(tree, list):
            return list(map(self._in_values, tree))
        return self.made_private(tree) if isinstance(tree, str) else tree

    def in_source(self, file: Path, content: bytes) -> bytes:
        """Rewrite the paths in a source file. Its original is kept in the ledger, for the run."""
        needs_quoting = set("\"'\\" + " ()&;" * (file.suffix == ".sh")) - set(str(self._project))
        if needs_quoting & set(self._space.project):
            return content
        changed = os.fsencode(self.made_private(os.fsdecode(content)))
        if changed != content:
            original = self._space.ledger.original_of(file)
            original.write_bytes(content)
        return changed

    def in_variables(self, variables: Mapping[str, str], source: Snapshot) -> dict[str, str]:
        """The rewritten environment variables, of those that the source mentions.

        Other variables are left alone, since they tell libraries where to keep their caches.
        """
        changed = {n: new for n, v in variables.items() if (new := self.made_private(v)) != v}
        texts = b" ".join(file.content for file in source.values()) if changed else b""
        words = set(re.findall(r"\w+", os.fsdecode(texts))) - {*_NO_SETTINGS}
        return {n: new for n, new in changed.items() if n in words and not n.startswith("TFRUNS_")}

    def _private(self, path: str) -> str:
        """Rewrite one path, if one of its folders is the project."""
        full = re.sub(f"^({_HOME})", lambda _: os.path.expanduser("~"), path)
        if full.startswith(self._space.root) or "\0" in full:
            return path
        for end in (found.start() for found in re.finditer(r"(?<=[^/])(/|$)", full)):
            if not os.path.isdir(folder := full[:end]):
                break
            if os.path.samefile(folder, self._project):
                return self._space.project + full[end:] if self._is_private(full[end:]) else path
        return path

    def _is_private(self, rest: str) -> bool:
        """False for the store, shared folders and Python environments, which are used in place."""
        real = f"{self._project}{rest}"
        is_tooling = "site-packages" in rest or any(
            os.path.exists(os.path.join(folder, "pyvenv.cfg"))
            for folder in Path(real).parents
            if self._project in folder.parents
        )
        return not is_tooling and self._space.is_private(self._space.twin(real))
