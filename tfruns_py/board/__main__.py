"""A board's server process. It exits and removes its scratch folder when its owner exits."""

import contextlib
import gc
import json
import os
import pickle
import shutil
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

from tfruns_py.errors import TfrunsError


def main(scratch: Path, owner: int) -> None:
    def leave(*_: object) -> None:
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)

    def wait_for_owner() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        leave()

    def tell(kind: str, text: str) -> None:
        with contextlib.suppress(OSError):
            os.write(to_owner, f"\n{json.dumps({kind: text})}\n".encode())

    gc.disable()  # while the libraries load, which leaves no garbage
    signal.signal(signal.SIGTERM, leave)
    tempfile.tempdir = str(scratch)
    to_owner = os.dup(1)
    os.dup2(2, 1)  # what TensorBoard and its plugins print goes to the log

    from tfruns_py.board.tensorboard import startup

    startup.prepare()

    from tfruns_py.board.tensorboard.application import serve

    gc.freeze()
    gc.enable()
    try:
        settings = pickle.load(sys.stdin.buffer)
        threading.Thread(target=wait_for_owner, daemon=True).start()
        tell("url", serve(settings, scratch, lambda text: tell("notice", text)))
    except EOFError:
        leave()
    except TfrunsError as error:
        tell("error", str(error))
    # Watch the parent process too, since a fork of it can hold stdin open. Windows has no forks.
    while sys.platform == "win32" or os.getppid() == owner:
        time.sleep(0.5)
    leave()


main(Path(sys.argv[1]), int(sys.argv[2]))
