"""Starting TensorBoard on a selection of runs, and stopping it."""

import atexit
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
import webbrowser
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from tfruns_py.board import server
from tfruns_py.board.view import plan_view
from tfruns_py.errors import BoardError, listed
from tfruns_py.notices import counted, notice
from tfruns_py.query.query import OrderBy
from tfruns_py.query.resolver import Runs, narrow
from tfruns_py.record.capture.logs import place_in_run
from tfruns_py.record.log import is_run_active
from tfruns_py.record.recorder import current
from tfruns_py.record.request import RUN_DIR_VARIABLE
from tfruns_py.rundir.curves import event_files
from tfruns_py.rundir.store import StrPath, is_run

DEFAULT_PORT = 6006
_START_SECONDS = 300
_FIRST_LOAD_SECONDS = 5


class Board:
    """A running TensorBoard, from `tensorboard()`. As a context manager it stops on the way out."""

    def __init__(self, plan: Mapping[str, Path], port: int) -> None:
        self.url = ""
        self._owner = os.getpid()
        self._scratch = Path(tempfile.mkdtemp(prefix="tfruns-board-"))
        log = self._scratch / "server.log"
        with log.open("wb") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-m", server.__name__, self._scratch, str(self._owner)],
                cwd=Path(server.__file__).parents[2],
                env={name: v for name, v in os.environ.items() if name != RUN_DIR_VARIABLE},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,  # interrupting a notebook cell must not reach it
            )
        _open_boards.append(self)
        try:
            self.url = self._start(plan, port)
            if not self.url:
                last_lines = log.read_text(errors="replace").strip().splitlines()[-10:]
                raise BoardError("\n".join(["TensorBoard did not start.", *last_lines]))
        except BaseException:
            self.stop()
            raise

    def wait(self) -> None:
        """Keep serving until Ctrl-C, or until another thread calls `stop`."""
        with contextlib.suppress(KeyboardInterrupt):
            self._process.wait()
        self.stop()

    def stop(self) -> None:
        """End the server and remove its view. The runs are not touched."""
        with contextlib.suppress(ValueError):
            _open_boards.remove(self)
        self._process.kill()  # it has nothing to save, and its data server follows it
        self._process.wait()
        for pipe in filter(None, [self._process.stdin, self._process.stdout]):
            with contextlib.suppress(OSError):
                pipe.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Board {self.url}{'' if self._process.poll() is None else ' stopped'}>"

    def _start(self, plan: Mapping[str, Path], port: int) -> str:
        assert self._process.stdin
        assert self._process.stdout
        orders = json.dumps({"plan": plan, "port": port}, default=str)
        timer = threading.Timer(_START_SECONDS, self._process.kill)
        timer.start()
        try:
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.write(f"{orders}\n".encode())
                self._process.stdin.flush()
            lines = (line.decode(errors="replace").strip() for line in self._process.stdout)
            return next((line for line in lines if line.startswith("http://localhost:")), "")
        finally:
            timer.cancel()


def tensorboard(
    runs: Runs = None,
    *,
    order: OrderBy = None,
    decreasing: bool = True,
    latest_n: int | None = None,
    limit: int | None = None,
    port: int | None = None,
    open_browser: bool | None = None,
    runs_dir: StrPath | None = None,
) -> Board:
    """Start TensorBoard on exactly these runs or log folders, and return once it answers.

    The default is the latest run. The server listens on loopback, on `port` (6006) if that is
    free. A browser opens where there is one, unless `open_browser` is false.

    Example:
        tensorboard(ls_runs(eval_acc > 0.98))
        tensorboard(order=eval_acc, limit=5)
    """
    if port is not None and port not in range(65536):
        raise BoardError(f"The port must be a number from 0 to 65535, not {port!r}.")
    selections = [] if runs is None else [runs]
    folders = narrow(
        selections, runs_dir, order=order, decreasing=decreasing, latest_n=latest_n, limit=limit
    )
    if not folders:
        raise BoardError("No run matches, so there is nothing for TensorBoard to show.")

    if (run := current()) and run.captures("logs"):
        folders = [folder if is_run(folder) else place_in_run(run, folder) for folder in folders]
    is_lone_log_folder = len(folders) == 1 and not is_run(folders[0])
    plan = {"": folders[0]} if is_lone_log_folder else plan_view(folders)
    empty = {label: target for label, target in plan.items() if not event_files(target)}
    board = Board(plan, DEFAULT_PORT if port is None else port)
    try:
        _wait_for_runs(board.url, plan.keys() - empty)
    except BaseException:
        board.stop()
        raise

    shown = folders[0] if is_lone_log_folder else counted(len(folders), "run")
    notice(f"TensorBoard is showing {shown} at {board.url}")
    if port and urlsplit(board.url).port != port:
        notice(f"Port {port} was taken.")
    if empty:
        notice(f"There are no event files yet in {listed(f.name for f in empty.values())}.")
    if _has_browser() if open_browser is None else open_browser:
        threading.Thread(target=webbrowser.open, args=[board.url], daemon=True).start()
    return board


def _wait_for_runs(url: str, labels: Collection[str]) -> None:
    """So that the first page has the runs on it. Large ones may still be loading after this."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + _FIRST_LOAD_SECONDS
    while True:
        try:
            with direct.open(f"{url}data/runs", timeout=60) as response:
                names = json.load(response)
        except OSError as error:
            raise BoardError(
                f"TensorBoard started at {url}, but does not answer: {error}"
            ) from None
        loaded = {part for name in names for part in ("", *Path(name).parts[:1])}
        if loaded.issuperset(labels) or time.monotonic() > deadline:
            return
        time.sleep(0.05)


def _has_browser() -> bool:
    """Without a display, `webbrowser` would take over the terminal with a text browser."""
    signs = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    return sys.platform in ("darwin", "win32") or any(os.environ.get(name) for name in signs)


_open_boards: list[Board] = []


@atexit.register
def _at_exit() -> None:
    boards = [board for board in _open_boards if board._owner == os.getpid()]
    is_prompt_or_crash = hasattr(sys, "ps1") or hasattr(sys, "last_value")
    try:
        if boards and os.isatty(0) and os.isatty(2) and not (is_prompt_or_crash or is_run_active()):
            notice(f"Still serving {', '.join(b.url for b in boards)}. Press Ctrl-C to stop.")
            with contextlib.suppress(KeyboardInterrupt):
                for board in boards:
                    board._process.wait()
    finally:
        for board in boards:
            board.stop()
