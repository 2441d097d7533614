"""File formats that are written by native code, which Python's audit events do not see."""

from __future__ import annotations

from tfruns_py.record.capture import Arguments, hook, note_written
from tfruns_py.record.recorder import Recorder


@hook("files", "h5py:File.__init__")
def _hdf5(run: Recorder, call: Arguments) -> None:
    if call["mode"] != "r":
        note_written(run, call["name"], keep_content=call["mode"] != "w")


@hook("files", "safetensors.numpy:save_file", "safetensors.torch:save_file")
def _safetensors(run: Recorder, call: Arguments) -> None:
    note_written(run, call["filename"], keep_content=False)
