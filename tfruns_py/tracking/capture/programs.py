"""Tells whether this process is the run's script, a program that the run started, or a worker."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import socket
import sys
import time
import zlib
from pathlib import Path

from tfruns_py.common import CONFIG_ENDINGS, mask_command
from tfruns_py.tracking.capture.output import copy_output
from tfruns_py.tracking.capture.ownership import is_own, is_script
from tfruns_py.tracking.programs import RESULT_FILE, Program, programs_folder
from tfruns_py.tracking.ranks import rank
from tfruns_py.tracking.recorder import Recorder

#: By a run's id, the program that a process works for, and that program's own process.
_VARIABLE = "TFRUNS_PROGRAM"
#: The environment variables that change when the same thing is tried again.
_INCIDENTAL = re.compile(
    r"(_|SHLVL|OLDPWD|MASTER_PORT)$|TFRUNS_|TORCHELASTIC_|SLURM|SRUN_|O?P?MP?I"
)
_RANK_OPTION = re.compile(r"\0--?[\w-]*(local|node|machine)[-_]rank[=\0]\d+")


def join_program(run: Recorder) -> None:
    """Call this as Python starts."""
    if not run.request.capture or not sys.argv:
        return
    words = _words()
    script, file = _script(run, words[-len(sys.argv)])
    is_ours = bool(file) and is_own(run, file)
    above = json.loads(os.environ.get(_VARIABLE, "{}")).get(run.paths.id)
    is_command = is_ours or (os.path.isfile(sys.argv[0]) and not sys.argv[0].endswith(".py"))
    is_peer = above and rank() and above[1] == script  # as Lightning starts its ranks
    is_relaunch = above and above[1] == script and above[3] == os.getpid()  # by `os.execv`
    if (above or run.request.is_block) and (is_peer or is_relaunch or not is_command):
        run.program = Program(run.paths, *above[:3]) if above and above[0] else None
        if run.program and is_relaunch:
            run.program.go_on_here()
    elif above or run.request.is_block or not _is_launched(run):
        is_guest = is_ours and run.request.script is not None and not is_script(run, file)
        key = _begin(run, script, is_guest, words)
        os.environ[_VARIABLE] = json.dumps({run.paths.id: [key, script, is_guest, os.getpid()]})
    else:
        os.environ[_VARIABLE] = json.dumps({run.paths.id: ["", script, False, os.getpid()]})
    if run.program:
        copy_output()
        if run.program.is_begun_here and run.captures("metrics") and not rank():
            run.at_exit(_keep_result_files)


def _words() -> list[str]:
    """The whole command line. Python 3.9 does not tell which module `-m` has named."""
    if words := getattr(sys, "orig_argv", None):
        return list(words)
    with contextlib.suppress(OSError):
        return os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")[:-1]
    return [sys.executable, *sys.argv]


def _keep_result_files(run: Recorder) -> None:
    """Copy them before the next turn of a loop overwrites them."""
    for name in (name for names in run.memory.get("written", {}).values() for name in [*names]):
        if run.program and RESULT_FILE.fullmatch(os.path.basename(name)):
            with contextlib.suppress(OSError):
                (copy := run.program.paths.root / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(os.path.join(run.request.project, name), copy)


def _script(run: Recorder, word: str) -> tuple[str, str]:
    """What Python was asked to run, and the file or folder that has it, if that is at hand."""
    if sys.argv[0] == "-m":
        places = (word.replace(".", os.sep) + ending for ending in (".py", ""))
        return word, next(filter(os.path.exists, places), "")
    if not os.path.exists(sys.argv[0]):
        return sys.argv[0], ""
    if is_own(run, word):
        return os.path.relpath(word, run.request.project), word
    return os.path.basename(word), word


def _is_launched(run: Recorder) -> bool:
    """Whether it is the run's command itself. A shell's last command may take the shell's place."""
    launcher = json.loads(run.paths.record.read_bytes())["processes"][0][0]
    return launcher == os.getppid() and not programs_folder(run.paths).exists()


def _begin(run: Recorder, script: str, is_guest: bool, words: list[str]) -> str:
    command = _RANK_OPTION.sub("", "\0".join([script, *sys.argv[1:]]))
    variables = sorted(pair for pair in os.environ.items() if not _INCIDENTAL.match(pair[0]))
    named = [word.rpartition("=")[2] for word in sys.argv[1:] if word.endswith(CONFIG_ENDINGS)]
    edits = [os.stat(name).st_mtime_ns for name in [sys.argv[0], *named] if os.path.isfile(name)]
    program = Program(run.paths, f"program_{_digest(command)[:4]}", script, is_guest)
    is_continued = program.begin(_digest([words, variables, edits]))
    run.program = program
    said = {"pid": os.getpid(), "ppid": os.getppid(), "host": socket.gethostname()}
    if is_continued:
        run.note("restarts", {str(time.time()): True})
    else:
        said |= {"start": time.time(), "script": script, "is_guest": is_guest}
    if not rank():  # privately, since only the launcher knows all the options that take a secret
        opened = os.open(program.paths.meta / "command", os.O_WRONLY | os.O_CREAT, 0o600)
        with open(opened, "w") as file:
            json.dump(mask_command(words), file)
    run.note("part", said)
    return program.key


def _digest(value: object) -> str:
    return f"{zlib.crc32(ascii(value).encode()):08x}"
