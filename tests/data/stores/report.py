"""Prints all that a release says of `./tfruns`, as JSON. It uses public names only."""

import json
import os
import subprocess
import sys
from pathlib import Path

import tfruns_py as tf


def rows(table):
    """A table's rows, without their empty cells."""
    is_empty = table.isna().to_dict("records")
    return [
        {name: value for name, value in row.items() if not empty[name]}
        for row, empty in zip(table.to_dict("records"), is_empty, strict=True)
    ]


def texts(files):
    return {name: Path(file).read_text() for name, file in files.items() if "tfevents" not in name}


def described(run_dir):
    run = tf.run_info(run_dir)
    provenance = run.provenance
    curves = {}
    for point in rows(tf.history(run)):
        curves.setdefault(point["name"], []).append([point["step"], point["time"], point["value"]])
    of_run = "command exit_code traceback problems output flags metrics evaluation properties"
    of_provenance = (
        "file_sizes files_left_out git_dirty gpus packages peak_memory python unused_flags"
    )
    return {
        "row": {name: value for name, value in run.to_dict().items() if value is not None},
        **{name: getattr(run, name) for name in of_run.split()},
        **{name: getattr(provenance, name) for name in of_provenance.split()},
        "files": texts(provenance.files),
        "source": texts(provenance.source),
        "curves": curves,
    }


def later_work(run_id):
    """The sections on attempts, evaluations and lineage, which only `tfruns show` has."""
    words = [sys.executable, "-m", "tfruns_py", "show", run_id]
    text = subprocess.check_output(words, text=True, env=os.environ | {"TZ": "UTC"})
    sections = (section.splitlines() for section in text.split("\n\n"))
    titles = "Attempts", "Later evaluations", "Lineage"
    return {title: lines for title, *lines in sections if title in titles}


def report():
    store = Path("tfruns").resolve()
    listed, archived = rows(tf.ls_runs()), rows(tf.ls_runs(archived=True))
    run_dirs = [Path(row["run_dir"]) for row in listed + archived]
    evaluations = sorted(store.glob("*/tfruns.d/evaluations/*"))
    found = {
        "listed": listed,
        "archived": archived,
        "runs": {run_dir.name: described(run_dir) for run_dir in run_dirs + evaluations},
        "shown": {run_id: later_work(run_id) for run_id in {d.parts[-4] for d in evaluations}},
    }
    return json.loads(json.dumps(found, default=str).replace(f': "{store}/', ': "tfruns/'))


if __name__ == "__main__":
    print(json.dumps(report(), indent=1))
