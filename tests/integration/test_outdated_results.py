"""What was derived by older rules, in a shared index or beside a run in S3, is derived again."""

import json
import os
from pathlib import Path

from tests.support import ids, make_run
from tfruns_py import col, copy_run, ls_runs, run_info
from tfruns_py.index import refresh


def test_results_that_older_rules_saved_in_s3_are_not_believed(minio, bucket, machine):
    old, new = (make_run(curves={"loss": [3, value]}) for value in (1, 2))
    copy_run([old, new], bucket)
    [note] = [key for key in minio.keys(bucket) if old.name in key and ".rules-" in key]
    minio.client().delete_object(Bucket=bucket.removeprefix("s3://"), Key=note)
    outline = {"tail": [-1], "first_step": 0, "last_step": 0, "least": -1, "greatest": -1}
    minio.put(f"{bucket}/{old.name}/tfruns.d/results.json", json.dumps({"loss": outline}))

    machine("other")
    table = ls_runs(order="loss asc", runs_dir=bucket)
    assert list(table.metric_loss) == [1, 2]
    assert [len(list(Path(run).rglob("*tfevents*"))) for run in table.run_dir] == [1, 0]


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
