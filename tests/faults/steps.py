"""Kills a call at its nth step. A step is a change to a file, a new process or a request to S3."""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading

import tfruns_py
from tfruns_py.store.s3.bucket import Bucket

_STEPS = {"os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink", "os.utime"}


def killed_at(step, name, *args, **options):
    """Call `tfruns_py.name` in a new process. Returns its number of steps, or None if it is killed.

    At an odd step only the launcher dies, and at an even one its script and watchdog too.
    """
    words = [sys.executable, "-B", "-P", __file__, json.dumps([step, name, args, options])]
    done = subprocess.run(words, stdout=subprocess.PIPE, start_new_session=True, check=False)
    assert done.returncode in (0, -signal.SIGKILL)
    return None if done.returncode else int(done.stdout)


def _call(fatal, name, args, options):
    numbers, send = itertools.count(1), Bucket._call

    def audit(event, details):
        is_write = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        is_step = is_write or event in _STEPS or event == "subprocess.Popen"
        is_main = threading.current_thread() is threading.main_thread()
        if (event == "s3" or (is_main and is_step)) and next(numbers) == fatal:
            os.kill(os.getpid() if fatal % 2 else 0, signal.SIGKILL)

    Bucket._call = lambda *args, **options: sys.audit("s3") or send(*args, **options)
    sys.addaudithook(audit)
    function = getattr(tfruns_py, name)
    function(*args, **options, **{"echo": False} if "echo" in function.__kwdefaults__ else {})
    print(next(numbers) - 1)


if __name__ == "__main__":
    _call(*json.loads(sys.argv[1]))
