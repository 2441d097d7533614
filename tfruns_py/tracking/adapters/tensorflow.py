"""TensorFlow's logs, checkpoints and models, which native code reads and writes."""

from __future__ import annotations

import glob
import os
import weakref

from tfruns_py.tracking.capture.files import note_read, note_written
from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook, logs_a_point
from tfruns_py.tracking.capture.logs import flush_at_exit, move_logs, move_writer
from tfruns_py.tracking.recorder import Recorder

logs_a_point("tensorflow:summary.scalar")


@hook("logs", "tensorflow:summary.create_file_writer")
def _writer(run: Recorder, call: Arguments) -> Steps:
    move_writer(run, call, "logdir", "flush_millis", second=1000)
    writer = weakref.proxy((yield))  # a writer flushes itself when it is freed
    flush_at_exit(run, lambda: writer.flush())


@hook("logs", "tensorflow:compat.v1.summary.FileWriter.__init__")
def _old_writer(run: Recorder, call: Arguments) -> Steps:
    move_writer(run, call, "logdir", "flush_secs")
    yield
    flush_at_exit(run, call["self"].event_writer.flush)


@hook("logs", "tensorflow:profiler.experimental.start")
def _profile(run: Recorder, call: Arguments) -> None:
    call["logdir"] = move_logs(run, call["logdir"])


@hook("logs", "tensorflow:debugging.experimental.enable_dump_debug_info")
def _debugger(run: Recorder, call: Arguments) -> None:
    call["dump_root"] = move_logs(run, call["dump_root"])


@hook(
    "files",
    "tensorflow:train.Checkpoint.save",
    "tensorflow:train.Checkpoint.write",
    "tensorflow:train.CheckpointManager.save",
    "tensorflow:compat.v1.train.Saver.save",
)
def _checkpoint(run: Recorder, call: Arguments) -> Steps:
    prefix = yield
    if isinstance(prefix, str):  # in a graph it is a tensor
        note_written(run, os.path.join(os.path.dirname(prefix), "checkpoint"), "update")
        for file in glob.glob(f"{glob.escape(prefix)}.*"):
            note_written(run, file, "update")


@hook("files", "tensorflow:compat.v1.train.Saver.save")
@hook("files", "tensorflow.python.checkpoint.checkpoint:TrackableSaver.save", after="tensorflow")
def _before_checkpoint(run: Recorder, call: Arguments) -> None:
    """Let a workspace unshare the checkpoint's files. Only these calls know the name in advance."""
    prefix = call.get("file_prefix", call.get("save_path"))
    if run.workspace and isinstance(prefix, (str, os.PathLike)):
        run.workspace.before_changing(prefix)
        is_whole = call.get("checkpoint_number", call.get("global_step")) is None
        for file in glob.glob(glob.escape(os.fspath(prefix)) + (".*" if is_whole else "-*")):
            run.workspace.before_writing(file, keep_content=not is_whole)


@hook("files", "tensorflow:saved_model.save")
def _saved_model(run: Recorder, call: Arguments) -> None:
    for part in ("saved_model.pb", "fingerprint.pb", "variables", "assets"):
        note_written(run, os.path.join(os.fsdecode(call["export_dir"]), part))


@hook("files", "tensorflow:io.gfile.GFile.__init__")
def _file(run: Recorder, call: Arguments) -> None:
    if call["mode"].startswith("r"):
        note_read(run, call["name"])
    else:
        note_written(run, call["name"], "append" if call["mode"].startswith("a") else "write")


@hook("files", "tensorflow:train.Checkpoint.read")
def _restore(run: Recorder, call: Arguments) -> None:
    if isinstance(call["save_path"], (str, os.PathLike)):
        for file in glob.glob(f"{glob.escape(os.fspath(call['save_path']))}.*"):
            note_read(run, file)
