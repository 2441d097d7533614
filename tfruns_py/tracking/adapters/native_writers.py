"""Files that native code writes, which Python's audit events do not see.

Only a hook can say whose a file is. A search of the project for changed files would also find
what an editor or another job saved, and would come too late for a workspace to make room.
"""

from __future__ import annotations

import functools

from tfruns_py.tracking.capture import Arguments, hook, note_written
from tfruns_py.tracking.recorder import Recorder

#: Each call that writes a whole file or folder, and its parameter that names that.
_WRITERS = {
    "cv2:imwrite": "filename",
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
}


def _write(parameter: str, run: Recorder, call: Arguments) -> None:
    if "args" in call:  # a native function, which takes the file first
        call = {parameter: next(iter(call["args"]), None), **call["kwargs"]}
    note_written(run, call[parameter], keep_content=False)


for _target, _parameter in _WRITERS.items():
    hook("files", _target)(functools.partial(_write, _parameter))


@hook("files", "h5py:File.__init__")
def _hdf5(run: Recorder, call: Arguments) -> None:
    if call["mode"] != "r":
        note_written(run, call["name"], keep_content=call["mode"] != "w")
