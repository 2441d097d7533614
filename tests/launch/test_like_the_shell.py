"""The script's process is the one that `python train.py` would give in the same shell."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

from tests.support import TFRUNS, command, is_gone, script, wait_for, wait_for_text
from tfruns_py import latest_run

TRAIN = shlex.join([*TFRUNS, "train"])
LOOKS_AROUND = """
    import json, os, resource, signal, sys
    ours = ("TFRUNS_", "PYTHONPATH", "PYTHONUNBUFFERED")
    opened = [n for n in [0, *range(3, 99)] if os.path.exists(f"/dev/fd/{n}")]
    seen = {
        "read": [open(name).read() for name in sys.argv[1:]],
        "stdin": sys.stdin and sys.stdin.read(),
        "inherited": [n for n in opened if os.get_inheritable(n)],
        "handlers": [str(signal.getsignal(number)) for number in signal.Signals],
        "blocked": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        "limits": [resource.getrlimit(n) for n in range(10)],
        "place": [os.getcwd(), sys.path, sys.argv, os.umask(0), os.nice(0)],
        "same group": os.getpgrp() == int(os.environ.pop("GROUP")),
        "environment": {n: v for n, v in os.environ.items() if not n.startswith(ours) and n != "_"},
    }
    with open("seen.json", "w") as file:
        json.dump(seen, file)
    print("done")
    sys.exit(3)
"""
BLOCKING = """import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGTERM])
os.execv(sys.argv[1], sys.argv[1:])
"""
LEAVES_AN_UPLOADER = """
    import subprocess, sys
    uploader = '''if True:
        import os, sys, time
        while not os.path.exists("go"):
            time.sleep(0.02)
        for stream in (sys.stdout, sys.stderr) * 2:
            print("uploading", file=stream, flush=True)
            time.sleep(0.02)
        open("uploaded", "w").write("all")
    '''
    child = subprocess.Popen([sys.executable, "-c", uploader], start_new_session=True)
    open("pid", "w").write(str(child.pid))
"""


@pytest.fixture(autouse=True)
def let_the_uploader_go(project):
    yield
    (project / "go").touch()


@pytest.mark.parametrize(
    "line",
    [
        "echo typed | {} train.py <(echo a) <(echo b) /dev/fd/7 7<train.py 8>log",
        "umask 027; ulimit -n 200 -s 4096; trap '' HUP USR1 INT; LC_ALL= LANG=C nice {} train.py",
        f"{shlex.join([sys.executable, '-c', BLOCKING])} {{}} train.py",
        "ln -sfn . link; cd link; {} train.py <&- >&- 2>&-",
        "trap '' CHLD; {} train.py",
    ],
    ids=["descriptors", "settings", "blocked signals", "closed streams", "children ignored"],
)
def test_the_script_finds_what_it_would_without_us(line):
    script(LOOKS_AROUND)
    seen = []
    for program in (shlex.quote(sys.executable), TRAIN):
        shell = f"export GROUP=$$; {line.format(program)}; exit $?"
        result = command("bash", "-c", shell, start_new_session=True)
        assert result.returncode == 3, result.stderr
        seen.append(json.loads(Path("seen.json").read_text()))
    assert seen[1] == seen[0]
    assert (latest_run().status, latest_run().output) == ("failed", "done\n")


@pytest.mark.parametrize("code", [0, 1])
def test_a_detached_child_prints_and_finishes_after_the_launcher_has_gone(spawn, code):
    script(f"{LEAVES_AN_UPLOADER}    sys.exit({code})")
    launcher = spawn(*TFRUNS, "train", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert launcher.wait() == code
    Path("go").touch()
    shown, errors = launcher.communicate()  # which end once nothing of ours is left
    assert (shown, errors.count(b"uploading")) == (b"uploading\n" * 2, 2)
    assert Path("uploaded").read_text() == "all"
    assert latest_run().output == "uploading\n" * 4


def test_a_detached_child_outlives_the_terminal_too():
    terminal = pexpect.spawn(f"{TRAIN} {script(LEAVES_AN_UPLOADER)}")
    wait_for(lambda: not terminal.isalive())
    terminal.close()
    Path("go").touch()
    assert wait_for_text("uploaded") == "all"
    wait_for(lambda: latest_run().output == "uploading\n" * 4)


def test_the_detached_workers_of_a_script_that_is_killed_are_stopped():
    script(f"{LEAVES_AN_UPLOADER}    import os; os.kill(os.getpid(), 9)")
    assert command(*TFRUNS, "train").returncode == 137
    assert is_gone(Path("pid").read_text())
