"""The processes of a run: a distributed job's ranks, a pool's workers, and Python programs.

A run's command, such as a shell script, may start several Python programs. Only later can the
launcher tell whether they are stages of a pipeline or turns of a loop. So each program writes to
the run, logs to its own folder there, and keeps a copy of its journal. All ranks are one program.

A pool's workers outlive a `start_run` block. So the parent process lists its open blocks in a file,
whose name only its own workers can work out.
"""

from __future__ import annotations

import atexit
import contextlib
import itertools
import json
import os
import re
import sys
import threading
import time
import zlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from tfruns_py.common import RunPaths

#: Holds the rank from `torch.distributed`, which overrides the launcher's. Workers inherit it.
RANK_VARIABLE = "TFRUNS_RANK"
RANK_VARIABLES = (RANK_VARIABLE, "RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")
_WORLD_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")

_POOLS = ("multiprocessing.pool", "futures.process", "loky.process_executor", "_utils.worker")

#: A program's key, which also names its folder of logs.
PROGRAM_KEY = re.compile(r"program_[0-9a-f]{4}_\d+")
RESULT_FILE = re.compile(r"metrics\.json|[^.].*_results\.json")
#: The most bytes of output that are copied. Anything larger is data sent to a file or a pipe.
MOST_OUTPUT = 2**30


# Ranks


def rank() -> int:
    """This process's rank, or 0 outside a distributed job."""
    values = (os.environ.get(variable, "") for variable in RANK_VARIABLES)
    return next((int(value) for value in values if value.isdecimal()), 0)


def is_distributed() -> bool:
    has_peers = any(os.environ.get(name, "1") not in ("", "1") for name in _WORLD_SIZES)
    return has_peers or RANK_VARIABLE in os.environ or rank() > 0


# Workers of a pool


def announce_blocks(threads: Mapping[Path, int]) -> None:
    """Tell this process's workers which runs are open, oldest first, and the thread of each."""
    with _own_file(os.getpid()).open("a") as file:
        file.write(json.dumps({str(run_dir): n for run_dir, n in threads.items()}) + "\n")


class BlockFollower:
    """Tells a worker process which of its parent's `start_run` blocks it is working for."""

    def __init__(self, parent: int, birth_run: Path | None) -> None:
        self._file, self._size, self._birth_run = str(_file_of(parent)), 0, str(birth_run)
        frame, modules = sys._current_frames().get(threading.main_thread().ident or 0), []
        while frame:
            modules.append(frame.f_globals.get("__name__", ""))
            frame = frame.f_back
        self._is_in_pool = any(name.endswith(_POOLS) for name in modules)
        # A fork server's children inherit the server's environment, which may name an old run.
        self._is_looking = self._is_in_pool or "multiprocessing.forkserver" in modules
        #: The block's run directory, or None if the parent has no block open for this worker.
        self.run_dir: Path | None = None

    def has_news(self) -> bool:
        if not self._is_looking:
            return False
        self._is_looking = self._is_in_pool
        try:
            size = os.stat(self._file).st_size
        except OSError:
            return False
        if size == self._size:
            return False
        self._size = size
        threads = json.loads(["{}", *Path(self._file).read_text().split("\n")][-2])
        own = {threads[self._birth_run]} if self._birth_run in threads else set(threads.values())
        blocks = [run_dir for run_dir, thread in threads.items() if {thread} == own]
        self.run_dir = Path(blocks[-1]) if blocks else None
        return True


@cache
def _own_file(pid: int) -> Path:
    file = _file_of(pid)
    file.touch(0o600)
    atexit.register(lambda: file.unlink(missing_ok=True) if os.getpid() == pid else None)
    return file


def _file_of(pid: int) -> Path:
    import hashlib
    import multiprocessing
    import tempfile

    family = hashlib.sha256(multiprocessing.current_process().authkey).hexdigest()[:20]
    return Path(tempfile.gettempdir(), f"tfruns-blocks-{family}-{pid}")


# Programs


def programs_folder(whole: RunPaths) -> Path:
    """Holds a folder for each program while the run lasts. The dot keeps it from being uploaded."""
    return whole.meta / ".programs"


def output_folder(whole: RunPaths) -> Path:
    """Holds a private file with the unmasked output of each program and inner run."""
    return whole.meta / ".output"


def lent_list(whole: RunPaths) -> Path:
    """Lists the run's event files that belong to its inner runs, while the run lasts."""
    return whole.parts / "lent"


class RankExit(NamedTuple):
    time: float
    rank: int
    #: None if it has not exited, or was killed.
    code: int | None


def exits_of(program: RunPaths) -> list[RankExit]:
    """When and how each rank of a program exited, sorted by rank."""
    files = sorted(program.meta.glob("exit.*"), key=lambda file: int(file.suffix[1:]))
    codes = {file: next(iter(file.read_bytes()), None) for file in files}
    return [RankExit(f.stat().st_mtime, int(f.suffix[1:]), code) for f, code in codes.items()]


def newest_input_of(program: RunPaths) -> float:
    """When the newest file that a program read was written. It shows whose output it used."""
    with contextlib.suppress(OSError):
        return (program.meta / "input").stat().st_mtime
    return 0


class Program:
    """One start of a Python script by the run's command, and the folder that has its notes."""

    def __init__(self, whole: RunPaths, key: str, script: str, is_guest: bool) -> None:
        self.key, self.script, self._whole = key, script, whole
        self.paths = whole.at(programs_folder(whole) / key)
        #: Whether the run's script started this one. A guest's flags are recorded but never set.
        self.is_guest = is_guest
        self._pid: int | None = None
        self._began, self._newest_input = time.time(), 0.0

    @property
    def is_begun_here(self) -> bool:
        """Whether this is the program's main process, and not one of its workers."""
        return self._pid == os.getpid()

    def logs(self) -> Path | None:
        """The program's own log folder. None for the first program to log, which uses the run's."""
        script = f"{zlib.crc32(os.fsencode(self.script)):08x}"
        is_first_script = _is_first(self._whole.meta / "first_to_log", script)
        if is_first_script and _is_first(programs_folder(self._whole) / "first_to_log", self.key):
            return None
        return self._whole.logs() / self.key

    def begin(self, setting: str) -> bool:
        """Take the next free number for the key. Return whether this continues an earlier start.

        It continues a start with the same `setting` that failed, or that only extended curves.
        """
        stem = self.key
        for number in itertools.count():
            self.key = f"{stem}_{number}"
            self.paths = self._whole.at(programs_folder(self._whole) / self.key)
            self.paths.meta.mkdir(parents=True, exist_ok=True)
            place, exit = (self.paths.meta / f"{name}.{rank()}" for name in ("process", "exit"))
            try:
                place.touch(exist_ok=False)
                is_continued = False
            except FileExistsError:
                was, _, pid = place.read_text().partition(" ")
                if not (is_continued := was == setting and self._is_unfinished(exit, int(pid))):
                    continue
            exit.write_bytes(b"")
            place.write_text(f"{setting} {os.getpid()}")
            self.go_on_here()
            break
        return is_continued

    def go_on_here(self) -> None:
        """Make this the program's main process, and save its exit code when it ends."""
        self._pid = os.getpid()
        _save_exit_code(self.paths.meta / f"exit.{rank()}")

    def note_read(self, path: Any) -> None:
        name = os.fsdecode(path)
        if self.is_begun_here and not name.endswith(".pyc") and os.path.isfile(name):
            written = os.path.getmtime(name)
            is_ours = name.startswith((f"{self._whole.store_root}{os.sep}", "/proc/", "/sys/"))
            if self._newest_input < written < self._began and not is_ours:
                self._newest_input = written
                with contextlib.suppress(OSError):  # the program may have outlived the run
                    (mark := self.paths.meta / "input").touch()
                    os.utime(mark, (written, written))

    def _is_unfinished(self, exit: Path, pid: int) -> bool:
        if code := exit.read_bytes():
            notes = self.paths.journal(rank()).read_bytes()
            return code != b"\0" or (b'{"counted"' in notes and b'{"evaluation"' not in notes)
        try:
            if os.name == "posix":
                os.kill(pid, 0)
        except OSError:
            return True
        return False


def _is_first(folder: Path, name: str) -> bool:
    """Whether `name` is the first name that any process has put in `folder`. This is atomic."""
    if not folder.exists():
        draft = folder.with_name(f".{os.urandom(4).hex()}.{folder.name}")
        draft.mkdir()
        (draft / name).touch()
        try:
            draft.rename(folder)
        except OSError:
            (draft / name).unlink()
            draft.rmdir()
    return (folder / name).exists()


def _save_exit_code(file: Path) -> None:
    """Save the exit code at exit. Python hides it, so glibc writes it, or we watch `sys.exit`."""
    pid, asked, original, original_at_once = os.getpid(), [None], sys.exit, os._exit

    def save() -> None:
        with contextlib.suppress(OSError):
            try:
                import ctypes

                libc = ctypes.CDLL(None)
                on_exit, libc.fopen.restype = libc.on_exit, ctypes.c_void_p
                if stream := libc.fopen(os.fsencode(file), b"w"):
                    on_exit(libc.fputc, ctypes.c_void_p(stream))
            except (ImportError, AttributeError, TypeError, OSError):
                file.write_bytes(b"\1" if asked[-1] or hasattr(sys, "last_value") else b"\0")

    def exit(code: Any = None) -> None:
        asked.append(code)
        original(code)

    def _exit(status: int) -> NoReturn:
        if os.getpid() == pid:
            with contextlib.suppress(OSError, TypeError):
                file.write_bytes(bytes([status % 256]))
        original_at_once(status)

    _exit.__module__, _exit.__qualname__ = "os", "_exit"  # so that it can be pickled
    os._exit = _exit
    atexit.register(lambda: save() if os.getpid() == pid else None)
    if sys.platform != "linux":
        sys.exit = exit
