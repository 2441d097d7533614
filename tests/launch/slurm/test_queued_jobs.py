"""A job waits in a file until a node takes it, perhaps after an upgrade."""

import json
import os
import tempfile
from dataclasses import replace
from pathlib import Path

from tests.support import DATA, python, script
from tfruns_py import run_info
from tfruns_py.launch.batch import start_batch
from tfruns_py.launch.job import load_job, make_job, save_jobs
from tfruns_py.layout import Untyped

FROZEN = DATA / "queued_batch"


def test_a_job_that_the_first_release_queued_still_starts(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        project = Path(folder, "project")
        batch = project / "tfruns/.work/2026-12-28T04-09-29Z-kntx"
        run_dir = project / "tfruns/2026-12-28T04-09-29Z-bg8z"
        for name, place in [
            ("jobs.pickle", batch),
            ("train.py", batch / "tfruns.d/source"),
            ("run.json", run_dir / "tfruns.d"),
            ("request.json", run_dir / "tfruns.d"),
        ]:
            place.mkdir(parents=True, exist_ok=True)
            # The folder's name is as long as the one that it replaces, so the pickle stays whole.
            moved = (FROZEN / name).read_bytes().replace(b"tmpXXXXXXXX", Path(folder).name.encode())
            (place / name).write_bytes(moved)
        script("raise SystemExit('edited while queued')", project / "train.py")
        monkeypatch.setenv("TFRUNS_JOB_SECRETS", (FROZEN / "secrets.txt").read_text())
        monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "0")

        task = python("-m", "tfruns_py.launch.task", batch, 4)

        assert task.returncode == 0, task.stderr
        run = run_info(run_dir)
        assert (run.status, run["name"], run["tags"]) == ("completed", "frozen", ["old"])
        assert (run["sweep"], run["prop_who"]) == (batch.name, "me")
        assert run.evaluation == {"square": 25, "letters": len("hunter2" + "sesame")}
        assert (run_dir / "model.txt").read_text() == "weights"
        assert sorted(os.listdir(project)) == ["tfruns", "train.py"]
        assert not any(b"hunter2" in content or b"sesame" in content for content in files(project))


def test_a_job_comes_back_whole_from_json_and_its_secrets_are_not_written(monkeypatch):
    script("api_key: secret-1\nlayers: [1, 2]", "flags.yml")
    flags = {"lr": 0.1, "text": "'\n***", "db": {"password": "secret-2"}, "hf_token": 31337733}
    args, facts = ["--api-key", "secret-3", "password=secret-4"], {"access_token": "secret-5"}
    first = make_job(script(""), flags, args, None, "né", ["a"], facts, None, True, None)
    _, first = start_batch(first, isolate=True, share="cache")
    first = replace(first, sweep="s", parent="p", variables={"A": "1"}, run_dir="/runs/a")
    typed = {"x": Untyped("007"), "api_key": Untyped("secret-6")}
    second = replace(first, request=first.request._replace(flags=typed))

    for name, value in save_jobs(Path("jobs.json"), [first, second]).items():
        monkeypatch.setenv(name, value)

    written = json.dumps(json.loads(Path("jobs.json").read_text()))
    assert ("secret-" in written, "31337733" in written) == (False, False)
    assert repr(load_job(Path("jobs.json"), 0)) == repr(first)  # untyped text has no ==
    loaded = load_job(Path("jobs.json"), 1).request.flags
    assert {name: value.text for name, value in loaded.items()} == {
        "x": "007",
        "api_key": "secret-6",
    }


def files(folder):
    return (file.read_bytes() for file in folder.rglob("*") if file.is_file())
