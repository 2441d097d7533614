"""Changes a project's source while runs that were launched from it are under way."""

import os
import shutil
import threading
from pathlib import Path

from tfruns_py import run_info, tune

#: A script's first line. The first run waits there while the project is changed.
WAITS = "import os; os.path.exists('../gate') and open('../gate').read()\n"


def edit():
    for file in [f for ending in ("py", "yaml", "json") for f in Path().rglob(f"*.{ending}")]:
        if "tfruns" not in file.parts:
            file.write_text("raise SystemExit('edited')")


def delete():
    for entry in set(Path().iterdir()) - {Path("tfruns")}:
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def edited_meanwhile(command, change, **options):
    """Make two runs, and change the project during the first, and so before the second."""
    os.mkfifo(gate := Path("../gate").resolve())

    def meanwhile():
        with gate.open("w"):
            change()
            gate.unlink()

    threading.Thread(target=meanwhile, daemon=True).start()
    table = tune(command, {"n": [1, 2]}, isolate=False, workers=1, **options)
    runs = sorted(map(run_info, table.id), key=lambda run: run["start"])
    assert [run.status for run in runs] == ["completed"] * 2, [run.output for run in runs]
    return runs
