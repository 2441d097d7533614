"""The notes in which a run's processes tell its launcher which files they read and write.

A process only notes a file's name, size and time. The launcher does all the hashing.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import sys
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from tfruns_py.common.paths import EVENTS, META, RunPaths, belongs_to_store
from tfruns_py.common.source import INSTALLED, holds_keys

#: `update` opens a file for writing without truncating it, so the file may stay unchanged. `folder`
#: is a folder that the script creates, `logs` is one that it gives to a TensorBoard writer, and
#: `list` is one whose files it lists.
How = Literal["read", "write", "update", "append", "folder", "logs", "list"]
WRITES = ("write", "update", "append")

_SYSTEM = re.compile(
    r"/(proc|sys|dev(?!/shm/.+/)|etc|run(?!/media)|bin|sbin|lib(32|64)?|System|Library|private/etc"
    r"|var/(cache|db|lib|run)|opt/(homebrew|rocm[^/]*|nvidia|intel)"
    r"|usr(/local)?/(bin|etc|include|lib\w*|sbin|share|cuda[^/]*))/"
)
#: Files that belong to tools and other trackers, in any location.
_OF_TOOLS = re.compile(
    rf"""/( (site|dist)-packages | node_modules | __pycache__ | {re.escape(META)} | mlruns | wandb
          | \.(git|hg|svn|dvc|ipynb_checkpoints|hydra|\w+_cache(?<!data_cache))
          | [^/]+\.(egg-info|dist-info|ledger) | torchinductor_[^/]* | pymp-[^/]* )/
      | {EVENTS} | \.(pyc|pyi|pyd|sh|lock|dylib|dll|so(\.\d+)*)$ | /(pyvenv\.cfg|\.gitignore)$""",
    re.VERBOSE,
)
_KEY_FILE = re.compile(
    r"(/|_|-|\.)(api[_-]?key|pass(wd|word)?|token)(\.txt)?$|\.(key|pem)$|/id_(rsa|ed25519)$", re.I
)
_TABLES_AND_MEDIA = "arrow|csv|flac|gz|jpe?g|jsonl|mp[34]|parquet|png|tar|tfrecord.*|tsv|wav|zip"
_ARRAYS = "bin|ckpt|gguf|h5|hdf5|keras|msgpack|np[yz]|onnx|pt|pth|safetensors"
#: In an absolute path, `data` may be the name of a whole disk.
_DATA = re.compile(rf"^(?!/)(.*/)?data(sets?)?/|\.({_TABLES_AND_MEDIA})$", re.IGNORECASE)
_DATA_OR_MODEL = re.compile(rf"\.({_TABLES_AND_MEDIA}|{_ARRAYS})$", re.IGNORECASE)


class Touch(NamedTuple):
    how: How
    #: Relative to the script's first working directory, unless given as an absolute path outside.
    path: str
    time: float
    #: The keys of the inner run and of the program that opened the file, if any.
    owners: list[str]
    #: For a file that is read: its size, and its modification time in nanoseconds.
    size: int = 0
    modified: int = 0
    #: If `path` is a folder with many files: a glob for those that were opened, as in `*/*.jpg`.
    #: For a folder that is listed: the script's own glob, if it has one.
    pattern: str = ""
    #: The id of another run that has written the file since this one did.
    rival: str = ""


def note_touch(paths: RunPaths, touch: Touch) -> None:
    """Append a note. Only the run's owner can read the notes, since a path may hold a secret."""
    descriptor = os.open(paths.touches, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    with open(descriptor, "ab", buffering=0) as notes:
        notes.write(f"\n{json.dumps(touch)}\n".encode())


def touches_in(notes: BinaryIO) -> list[Touch]:
    """Read the notes from the file's position on, and stop before an unfinished last line."""
    found = []
    for line in notes.readlines():
        if not line.endswith(b"\n"):
            notes.seek(-len(line), os.SEEK_CUR)
        elif line.strip():
            with contextlib.suppress(ValueError, TypeError):  # a line cut off by a kill
                found.append(Touch(*json.loads(line)))
    return found


def may_be_an_input(file: str, project: str, store: Path) -> bool:
    """Whether an absolute path is the user's file, and not the system's, a package's or a tool's.

    Programs keep their settings in hidden folders of the home directory. In those folders, only
    models and data files count.
    """
    if os.path.dirname(file) == str(store) and belongs_to_store(file, store):
        return False
    file, project = (path.replace(os.sep, "/") for path in (file, os.path.join(project, "")))
    is_in_project = file.startswith(project) and project != "/"
    own_part = file[len(project) - 1 :] if is_in_project else file
    if file.startswith(INSTALLED) or _OF_TOOLS.search(own_part):
        return False
    if holds_keys(file) or _KEY_FILE.search(file):
        return False
    if not is_in_project and _SYSTEM.match(file):
        return False
    home = os.path.expanduser("~").replace(os.sep, "/").rstrip("/")
    settings = (f"{home}/.", f"{home}/Library/", f"{home}/AppData/", *_xdg_folders())
    if file.startswith(settings) and not (is_in_project and project.startswith(settings)):
        return bool(_DATA_OR_MODEL.search(file))
    return not _is_in_an_environment(os.path.dirname(file), project)


def ending_of(path: str) -> str:
    """The path's suffix, such as `.jpg`. It is empty if there is none, or if it is a number."""
    _, dot, ending = path.rpartition(".")
    return dot + ending if dot and ending.isalnum() and not ending.isdigit() else ""


def looks_like_data(name: str) -> bool:
    """Whether a file's name suggests a data set, rather than the output of a training script."""
    return bool(_DATA.search(name))


def looks_like_a_model(name: str) -> bool:
    return bool(_DATA_OR_MODEL.search(name)) and not looks_like_data(name)


def _xdg_folders() -> list[str]:
    names = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "MPLCONFIGDIR", "KERAS_HOME", "TRITON_CACHE_DIR")
    return [os.path.join(folder, "") for name in names if (folder := os.environ.get(name))]


@functools.lru_cache(maxsize=4096)
def _is_in_an_environment(folder: str, project: str) -> bool:
    """Whether a folder is inside a Python environment. One that holds the project is ignored."""
    if project.startswith(os.path.join(folder, "")) or folder == os.path.dirname(folder):
        return False
    marks = (os.path.join(folder, name) for name in ("pyvenv.cfg", "conda-meta"))
    is_one = any(map(os.path.exists, marks)) or (folder == sys.base_prefix and "/usr" not in folder)
    if folder in sys.path and any(Path(folder).glob("*.dist-info")):  # as after `pip --target`
        return True
    return is_one or _is_in_an_environment(os.path.dirname(folder), project)
