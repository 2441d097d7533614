"""Ways to make runs, start processes and wait for things."""

import contextlib
import gzip
import http.server
import itertools
import json
import os
import socket
import subprocess
import sys
import textwrap
import threading
import time
import urllib.parse
import urllib.request
from dataclasses import replace
from pathlib import Path

import psutil
from alembic.command import upgrade
from sqlalchemy import NullPool, create_engine
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from tfruns_py import history
from tfruns_py.common import RunPaths, send_request
from tfruns_py.index.database import alembic_config
from tfruns_py.launch.job import make_request
from tfruns_py.rundir.record import Record, save_record
from tfruns_py.rundir.summary import logged_sizes
from tfruns_py.store.locations import find_store
from tfruns_py.tracking.recorder import Recorder, recording

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
TFRUNS = [sys.executable, "-m", "tfruns_py"]
#: A script to search. Below level 5 it waits halfway until it is pruned, and at 0 it fails.
CLIMBS = """
    import argparse, time
    parser = argparse.ArgumentParser()
    parser.add_argument("--level", type=int)
    level = parser.parse_args().level
    assert level
    for epoch in range(6):
        time.sleep(200 * (level < 5 and epoch == 3))
        print(f"epoch {epoch} val_acc {level / 10}")
    print(f"Test accuracy: {level / 10}")
"""

_clock = itertools.count(1_780_000_000)


def make_run(flags=None, curves=None, evaluation=None, properties=None, runs_dir=None, **record):
    """A finished run, written as a real one is but with no process. Each starts after the last."""
    start = float(record.pop("start", next(_clock)))
    paths = find_store(runs_dir).new_run_dir(start)
    paths.meta.mkdir()
    recorder = Recorder(paths)
    recorder.note_flags(flags or {})
    recorder.note("evaluation", evaluation or {})
    recorder.note("properties", properties or {})
    for name, values in (curves or {}).items():
        for value in values:
            recorder.scalar(name, value, None)
    recorder.close()
    finished = Record("completed", start, start + 1, sizes=logged_sizes(paths))
    save_record(paths, replace(finished, **record))
    return paths.root


def index_at(revision):
    """Replace the store's index by an empty one, as the migrations up to a revision make it."""
    for file in Path("tfruns").glob("runs.db*"):
        file.unlink()
    with create_engine("sqlite:///tfruns/runs.db", poolclass=NullPool).begin() as connection:
        upgrade(alembic_config(connection), revision)


def logging_to(run_dir):
    """A block in which the log calls write to a run from `make_run`, and nothing is captured."""
    send_request(make_request(None, None, capture=False), paths := RunPaths(run_dir))
    return recording(paths)


def write_events(folder, points, purge_step=None):
    """An event file from TensorBoard's own writer. A point is a tag, a step and a value."""
    now = next(_clock)
    path = Path(folder, f"events.out.tfevents.{now}.host")
    path.parent.mkdir(parents=True, exist_ok=True)
    events = [Event(wall_time=now, file_version="brain.Event:2")]
    if purge_step is not None:
        restart = SessionLog(status=SessionLog.START)
        events.append(Event(wall_time=now, step=purge_step, session_log=restart))
    for tag, step, value in points:
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
        events.append(Event(wall_time=now, step=step, summary=summary))
    with path.open("wb") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())
    return path


def given_properties(run):
    """Less those that come from what it read."""
    ours = ("code_version", "data_version", "files_read", "read_from")
    return {name: value for name, value in run.properties.items() if name not in ours}


def without_size(run):
    """Its row, less what changes with any file that it gains."""
    return {name: value for name, value in run.to_dict().items() if name != "disk_bytes"}


@contextlib.contextmanager
def listener(status=200):
    """Yields an Apprise URL on loopback, and the list of the messages that have come to it."""
    messages = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"json://127.0.0.1:{server.server_port}/hook-Zq81xK", messages
        finally:
            server.shutdown()


def points(run, name):
    """The steps and values of one of a run's curves."""
    found = history(run, [name])
    return list(zip(found.step, found.value, strict=True))


def plugins_in(folder):
    """The dashboards that have something to show of these events."""
    events = (
        event for file in folder.glob("*tfevents*") for event in EventFileLoader(str(file)).Load()
    )
    return {v.metadata.plugin_data.plugin_name for event in events for v in event.summary.value}


def script(source, name="train.py"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(source))
    return name


def real(path):
    """Code for a path that leads to the project itself, also from a private copy of it."""
    return f"'/' + {str(path)[1:]!r}"


def age(*names):
    """Make files older than any run that starts now, even by a coarse clock."""
    for name in names:
        os.utime(name, (time.time() - 60,) * 2)


def command(*words, **options):
    options = {"capture_output": True, "text": True, "timeout": 240, **options}
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    return subprocess.run([str(word) for word in words], check=False, **options)


def tfruns(*words, **options):
    return command(*TFRUNS, *words, **options)


def python(*words, **options):
    return command(sys.executable, *words, **options)


def interpreter(version):
    return os.environ.get(f"PYTHON_{version.replace('.', '_')}", f"python{version}")


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def wait_for_text(path):
    return wait_for(lambda: Path(path).exists() and Path(path).read_text())


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def free_port():
    """A port that stays ours while its server is down.

    It is below those that the kernel hands out, and far from TensorBoard's. The UDP port of the
    same number stays bound, so that other test processes pass it over.
    """
    claim = socket.socket(type=socket.SOCK_DGRAM)
    for port in range(20_000, 32_000):
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            claim.bind(("127.0.0.1", port))
            claim.detach()
            return port
    raise OSError("No port is free.")


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def board_data(url, route, **parameters):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{url}data/{route}?{urllib.parse.urlencode(parameters)}") as response:
        is_packed = response.headers["Content-Encoding"] == "gzip"  # the profiler does not ask
        return json.load(gzip.open(response) if is_packed else response)


def ids(found):
    """From a runs table, or from run directories."""
    return list(found["id"]) if hasattr(found, "columns") else [path.name for path in found]
