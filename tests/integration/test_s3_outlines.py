"""Outlines that other rules saved beside a run in S3 are derived again from its events."""

import json
import sys
from pathlib import Path

import pytest

from tests.support import make_run
from tfruns_py import copy_run, ls_runs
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
    (mirrored.parent / "runs.db").unlink()  # as the revision for those rules would empty it
    assert list(ls_runs(runs_dir=bucket).metric_loss) == [1]
    assert list(mirrored.rglob("*tfevents*"))
