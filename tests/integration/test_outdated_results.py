"""What was derived by older rules, in a shared index or beside a run in S3, is derived again."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.support import ids, make_run
from tfruns_py import col, copy_run, ls_runs, run_info
from tfruns_py.index import refresh
from tfruns_py.rundir import RULES

FALSE = {"loss": {"tail": [-1], "least": -1, "greatest": -1, "last_time": 0, "is_float32": False}}


@pytest.mark.parametrize(
    "saved",
    [json.dumps(FALSE), json.dumps({"rules": RULES - 1, "outlines": FALSE}), '{"rules": '],
    ids=["with no edition", "of another edition", "damaged"],
)
def test_outlines_that_other_rules_saved_in_s3_are_not_believed(minio, bucket, machine, saved):
    old, new = (make_run(curves={"loss": [3, value]}) for value in (1, 2))
    copy_run([old, new], bucket)
    minio.put(f"{bucket}/{old.name}/tfruns.d/results.json", saved)
    minio.put(f"{bucket}/{old.name}/tfruns.d/results.rules-{RULES}.json", "{}")

    machine("other")
    table = ls_runs(order="loss asc", runs_dir=bucket)
    assert list(table.metric_loss) == [1, 2]
    assert [len(list(Path(run).rglob("*tfevents*"))) for run in table.run_dir] == [1, 0]


def test_outlines_in_a_mirror_are_judged_again_when_the_rules_change(bucket, machine, monkeypatch):
    copy_run(make_run(curves={"loss": [3, 1]}), bucket)
    machine("other")
    [mirrored] = map(Path, ls_runs(runs_dir=bucket).run_dir)
    assert not list(mirrored.rglob("*tfevents*"))

    for name, module in list(sys.modules.items()):
        if name.startswith("tfruns_py.") and "RULES" in vars(module):
            monkeypatch.setattr(module, "RULES", RULES + 1)
    assert list(ls_runs(runs_dir=bucket).metric_loss) == [1]
    assert list(mirrored.rglob("*tfevents*"))


def test_postgres_has_rows_for_each_edition_and_names_of_any_length(postgres, monkeypatch):
    monkeypatch.setenv("TFRUNS_DATABASE_URL", postgres.new_database())
    name = os.urandom(1500).hex()
    long, other = make_run({name: 1}), make_run({"lr": 1})
    assert ids(ls_runs(col(name) == 1)) == [long.name]
    assert run_info(long).flags == {name: 1}

    with (other / "tfruns.d/journal.0.jsonl").open("a") as journal:  # which no query looks for
        journal.write('\n{"flags": {"lr": 2}}')
    with monkeypatch.context() as newer:
        newer.setattr(refresh, "RULES", refresh.RULES + 1)
        assert ids(ls_runs("lr == 2")) == [other.name]
