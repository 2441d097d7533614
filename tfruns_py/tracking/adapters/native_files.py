"""Files that native code reads and writes, which Python's audit events do not report.

Only a hook can tell which run wrote a file. A scan of the project would also find files saved by an
editor or another job, and would come too late for a workspace to copy a shared file first. The
launcher sees the files that a process holds open, but misses those that are open only briefly.
"""

from __future__ import annotations

import functools
import os
import re
import stat
from collections.abc import Callable
from typing import Any

from tfruns_py.common import CODE_ENDINGS
from tfruns_py.tracking.capture.files import note_all_read, note_changed, note_read, note_written
from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook
from tfruns_py.tracking.recorder import Recorder

#: Each function that writes a whole file or folder, and its parameter for the path.
_WRITERS = {
    "cv2:imwrite": "filename",
    "lightgbm:Booster.save_model": "filename",
    "pandas:DataFrame.to_parquet": "path",
    "polars:DataFrame.write_csv": "file",
    "polars:DataFrame.write_ipc": "file",
    "polars:DataFrame.write_json": "file",
    "polars:DataFrame.write_ndjson": "file",
    "polars:DataFrame.write_parquet": "file",
    "polars:LazyFrame.sink_csv": "path",
    "polars:LazyFrame.sink_ipc": "path",
    "polars:LazyFrame.sink_parquet": "path",
    "pyarrow.csv:write_csv": "output_file",
    "pyarrow.dataset:write_dataset": "base_dir",
    "pyarrow.feather:write_feather": "dest",
    "pyarrow.ipc:RecordBatchFileWriter.__init__": "sink",
    "pyarrow.ipc:RecordBatchStreamWriter.__init__": "sink",
    "pyarrow.orc:ORCWriter.__init__": "where",
    "pyarrow.parquet:ParquetWriter.__init__": "where",
    "safetensors.numpy:save_file": "filename",
    "safetensors.torch:save_file": "filename",
    "torch:jit.RecursiveScriptModule.save": "f",
    "torch:jit.save?": "f",
    "torch:save": "f",
}
#: The same for each call that reads files.
_READERS = {
    "cv2:imread": "filename",
    "pandas:read_parquet": "path",
    "polars:read_csv": "source",
    "polars:read_ipc": "source",
    "polars:read_json": "source",
    "polars:read_ndjson": "source",
    "polars:read_parquet": "source",
    "polars:scan_csv": "source",
    "polars:scan_ipc": "source",
    "polars:scan_ndjson": "source",
    "polars:scan_parquet": "source",
    "pyarrow:input_stream": "source",
    "pyarrow:memory_map": "path",
    "pyarrow.csv:open_csv": "input_file",
    "pyarrow.csv:read_csv": "input_file",
    "pyarrow.dataset:dataset": "source",
    "pyarrow.feather:read_feather": "source",
    "pyarrow.feather:read_table": "source",
    "pyarrow.ipc:RecordBatchFileReader.__init__": "source",
    "pyarrow.ipc:RecordBatchStreamReader.__init__": "source",
    "pyarrow.json:read_json": "input_file",
    "pyarrow.orc:ORCFile.__init__": "source",
    "pyarrow.parquet:ParquetDataset.__init__": "path_or_paths",
    "pyarrow.parquet:ParquetFile.__init__": "source",
    "safetensors:safe_open.__init__": "filename",
    "tensorflow:data.TFRecordDataset.__init__": "filenames",
    "tensorflow:data.TextLineDataset.__init__": "filenames",
    "torch:jit.load?": "f",
}

_WORD = re.compile(r"\"([^\"]+)\"|'([^']+)'|([^\s\"'<>|;&=()]+)")
_PYTHON = re.compile(r"python[\d.]*(\.exe)?|torchrun|tfruns")
#: The size and modification time of each path in a command, or None if there is no such file.
_Versions = dict[str, Any]


def _note_file(note: Callable[..., None], parameter: str, run: Recorder, call: Arguments) -> None:
    if parameter in call:
        note(run, call[parameter])
    else:  # a native function may have no signature, and then the file is its first argument
        note(run, call["kwargs"].get(parameter, next(iter(call["args"]), None)))


for _table, _note in ((_WRITERS, note_written), (_READERS, note_all_read)):
    for _target, _parameter in _table.items():
        hook("files", _target)(functools.partial(_note_file, _note, _parameter))


@hook("files", "h5py:File.__init__")
def _hdf5(run: Recorder, call: Arguments) -> None:
    if call["mode"] != "w":
        note_read(run, call["name"])
    if call["mode"] != "r":
        note_written(run, call["name"], "write" if call["mode"] == "w" else "update")


@hook("files", "datasets.builder:DatasetBuilder.download_and_prepare")
def _data_set(run: Recorder, call: Arguments) -> None:
    """Note a data set's files as inputs. Hugging Face does not open them once they are cached."""
    for files in (call["self"].config.data_files or {}).values():
        note_all_read(run, list(files))


# Other programs: a file counts as written if the command names it and it changes meanwhile


@hook("files", "os:system")
def _system(run: Recorder, call: Arguments) -> Steps:
    before = _named_by(call["command"], None)
    yield
    _note_changes(run, before)


@hook("files", "subprocess:Popen.__init__")
def _start(run: Recorder, call: Arguments) -> Steps:
    before = _named_by(call["args"], call["cwd"])
    yield
    if before:
        run.memory.setdefault("programs", {})[call["self"].pid] = before


@hook(
    "files",
    "subprocess:Popen.wait",
    "subprocess:Popen.poll",
    when=lambda run: run.whole.memory.get("programs"),
)
def _end(run: Recorder, call: Arguments) -> Steps:
    if (yield) is not None:
        _note_changes(run, run.memory["programs"].pop(call["self"].pid, {}))


def _named_by(command: Any, folder: Any) -> _Versions:
    """The versions of the files that a command names. Empty for Python, which has our hooks."""
    given = command if isinstance(command, (list, tuple)) else [command]
    texts = [os.fsdecode(text) for text in given if isinstance(text, (str, bytes, os.PathLike))]
    words = {*texts, *("".join(found) for text in texts for found in _WORD.findall(text))}
    if any(_PYTHON.fullmatch(os.path.basename(word)) for word in words):
        return {}
    paths = (os.path.abspath(os.path.join(os.fsdecode(folder or ""), word)) for word in words)
    return {path: _version(path) for path in paths if not path.endswith(CODE_ENDINGS)}


def _note_changes(run: Recorder, before: _Versions) -> None:
    for path, version in before.items():
        if _version(path) not in (None, version):
            note_changed(run, path)


def _version(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return (found.st_size, found.st_mtime_ns) if stat.S_ISREG(found.st_mode) else None
