"""The process that TensorBoard runs in.

It reads its orders from stdin and prints its URL. It ends, and removes its scratch folder, as soon
as its owner does, however that happens.
"""

import json
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from tfruns_py.board.view import build_view


def serve(scratch: Path, plan: dict[str, Path], port: int) -> None:
    tempfile.tempdir = str(scratch)
    logdir = plan.get("") or scratch / "view"
    if "" not in plan:
        build_view(logdir, plan)

    from tensorboard import main_lib, program

    def bind(app: Any, flags: Any) -> Any:
        try:
            return program.WerkzeugServer(app, flags)
        except (program.TensorBoardPortInUseError, SystemExit):  # werkzeug exits if it loses a race
            flags.port = 0
            return program.WerkzeugServer(app, flags)

    main_lib.global_init()
    board = program.TensorBoard(server_class=bind)
    # Without `reload_multifile`, the Python loader follows only a folder's newest file.
    board.configure(logdir=str(logdir), host="localhost", port=port, reload_multifile=True)
    print(board.launch(), flush=True)


def main() -> None:
    scratch, owner = Path(sys.argv[1]), int(sys.argv[2])

    def leave(*_: object) -> None:
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)

    def wait_for_owner() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        leave()

    signal.signal(signal.SIGTERM, leave)
    orders = json.loads(sys.stdin.readline() or "null")
    threading.Thread(target=wait_for_owner, daemon=True).start()
    if orders:
        serve(scratch, {label: Path(to) for label, to in orders["plan"].items()}, orders["port"])
    # A fork of the owner can hold stdin open. Windows has no forks, nor a parent to rely on.
    while sys.platform == "win32" or os.getppid() == owner:
        time.sleep(0.5)
    leave()


if __name__ == "__main__":
    main()
