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

#: To `update` is to open a file for writing and keep its content, which may leave it as it was.
#: A `folder` is one that the script makes, and `logs` one that it gives to a TensorBoard writer.
How = Literal["read", "write", "update", "append", "folder", "logs"]
WRITES = ("write", "update", "append")

_SYSTEM = re.compile(
    r"/(proc|sys|dev(?!/shm/.+/)|etc|run(?!/media)|bin|sbin|lib(32|64)?|System|Library|private/etc"
    r"|var/(cache|db|lib|run)|opt/(homebrew|rocm[^/]*|nvidia|intel)"
    r"|usr(/local)?/(bin|etc|include|lib\w*|sbin|share|cuda[^/]*))/"
)
#: What tools and trackers keep for themselves, wherever it is.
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
    #: From the script's first working directory, unless the script gave an absolute path outside.
    path: str
    time: float
    #: The keys of the inner run and of the program that it came from, if any.
    owners: list[str]
    #: Of a file that is read: its size, and when it was written, in nanoseconds.
    size: int = 0
    modified: int = 0
    #: If `path` is a folder of many files: which of them, as in `*/*.jpg`.
    pattern: str = ""
    #: The id of another run that has written the file since this one did.
    rival: str = ""


def note_touch(paths: RunPaths, touch: Touch) -> None:
    """Only the run's user can read the notes, since a path may hold a secret."""
    descriptor = os.open(paths.touches, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    with open(descriptor, "ab", buffering=0) as notes:
        notes.write(f"\n{json.dumps(touch)}\n".encode())


def touches_in(notes: BinaryIO) -> list[Touch]:
    """Those from the file's position on. It is left before a note that is still being written."""
    found = []
    for line in notes.readlines():
        if not line.endswith(b"\n"):
            notes.seek(-len(line), os.SEEK_CUR)
        elif line.strip():
            with contextlib.suppress(ValueError, TypeError):  # torn by a kill
                found.append(Touch(*json.loads(line)))
    return found


def may_be_an_input(file: str, project: str, store: Path) -> bool:
    """Whether an absolute path is the user's, and no part of the system, a package or a tool.

    Programs keep their settings in hidden folders of the home directory. Of all that is there,
    only downloaded models and data count.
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


def looks_like_data(name: str) -> bool:
    """Whether a person is likelier than a training script to have saved this file."""
    return bool(_DATA.search(name))


def looks_like_a_model(name: str) -> bool:
    return bool(_DATA_OR_MODEL.search(name)) and not looks_like_data(name)


def _xdg_folders() -> list[str]:
    names = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "MPLCONFIGDIR", "KERAS_HOME", "TRITON_CACHE_DIR")
    return [os.path.join(folder, "") for name in names if (folder := os.environ.get(name))]


@functools.lru_cache(maxsize=4096)
def _is_in_an_environment(folder: str, project: str) -> bool:
    """A Python environment may also be the project itself, or lie above it."""
    if project.startswith(os.path.join(folder, "")) or folder == os.path.dirname(folder):
        return False
    marks = (os.path.join(folder, name) for name in ("pyvenv.cfg", "conda-meta"))
    is_one = any(map(os.path.exists, marks)) or (folder == sys.base_prefix and "/usr" not in folder)
    if folder in sys.path and any(Path(folder).glob("*.dist-info")):  # as after `pip --target`
        return True
    return is_one or _is_in_an_environment(os.path.dirname(folder), project)
