"""CI has no Windows, so these take its branches by the platform's name."""

import json
import os
from pathlib import Path

from tests.support import python, script, tfruns
from tfruns_py import train

AS_WINDOWS = """
    import sys
    import filelock, multiprocessing, pandas, psutil, sqlalchemy  # these know their platform
    import tfruns_py as runs
    sys.platform = "win32"
"""


def test_what_needs_a_private_copy_or_the_background_is_refused_before_anything_is_made():
    def files():
        found = (path for path in Path().rglob("*") if "runs.db" not in path.name)
        return {path: path.is_file() and path.read_bytes() for path in found}

    first = train(script("print('once')"))
    calls = [
        "tune('train.py', {'x': [1]})",
        "tune('train.py', {'x': [1]}, isolate=False)",
        *(f"train('train.py', {how})" for how in ("wait=False", "queue=True", "slurm={}")),
        *(f"train('train.py', {how}={first.id!r})" for how in ("parent", "into")),
        f"start_run(into={first.id!r})",
        *(f"{verb}({first.id!r})" for verb in ("rerun", "resume_run", "stop_runs")),
    ]
    source = f"""{AS_WINDOWS}
    for call in {calls!r}:
        try:
            eval("runs." + call)
        except runs.TfrunsError as error:
            print(error)
    """
    name, before = script(source, "calls.py"), files()
    said = python(name)
    assert said.stdout.count("Use WSL") == len(calls), said
    assert files() == before


def test_a_run_is_recorded_and_queried_with_its_text_whatever_the_code_page():
    script("import tfruns_py; print('ข้าว ★ é'); tfruns_py.log_eval(ข้าว=1)")
    source = f"""{AS_WINDOWS}
    import json
    run = runs.train("train.py", echo=False)
    with runs.start_run() as block:
        runs.log_eval(ข้าว=2)
    print(json.dumps([run.output, list(runs.ls_runs("eval_ข้าว > 0").status)]))
    """
    legacy = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    said = python(script(source, "calls.py"), env=legacy)
    assert said.returncode == 0, said.stderr
    assert json.loads(said.stdout) == ["ข้าว ★ é\n", ["completed"] * 2]
    assert "eval_ข้าว" in tfruns("ls", "--format", "csv", env=legacy).stdout
