import json
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd

from tests.faults.campaign import IS_LONG, assert_index_is_as_rebuilt
from tests.support import script, wait_for
from tfruns_py import ls_runs

PROCESSES, ROUNDS = (64, 4) if IS_LONG else (8, 2)
NOTICES = "Building the index|saved, but not yet indexed.*locked"


def test_many_processes_train_query_tag_and_clean_a_new_store(spawn):
    script("from tfruns_py import flags, log_eval; log_eval(value=flags(value=0).value)")
    member = sys.executable, Path(__file__).with_name("crowd_member.py")
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with spawn("cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as gate:
        crowd = [spawn(*member, n, ROUNDS, stdin=gate.stdout, **pipes) for n in range(PROCESSES)]
        wait_for(lambda: len(list(Path().glob("ready.*"))) == PROCESSES, 240)
    results = [process.communicate() for process in crowd]

    said = [line for _, errors in results for line in errors.decode().splitlines()]
    assert [line for line in said if not re.search(NOTICES, line)] == []
    reports = [json.loads(output) for output, _ in results]
    kept, archived = ls_runs(), ls_runs(archived=True)
    table = pd.concat([kept, archived]).set_index("id")
    assert len(table) == PROCESSES * ROUNDS
    assert table.completed.all()
    assert table.eval_value.to_dict() == {
        run_id: value for report in reports for run_id, value in report["trained"].items()
    }
    assert sorted(archived.id) == sorted(i for report in reports for i in report["cleaned"])
    tags = {(i, tag) for report in reports for tag, ids in report["tagged"].items() for i in ids}
    assert {(run_id, tag) for run_id, own in table.tags.items() for tag in own} == tags
    assert tags
    assert_index_is_as_rebuilt()
    print(f"\n{PROCESSES} processes: {len(table)} runs, {len(tags)} tags, {len(archived)} cleaned")
