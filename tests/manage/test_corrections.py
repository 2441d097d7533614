"""A correction is beside the record, and never in its place."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import ids, make_run, script, tfruns
from tfruns_py import TfrunsError, ls_runs, rerun, resume_run, run_info, start_run, tag_runs, train

FLAGS = "from tfruns_py import flags\nprint(flags(lr=0.1, code='007').lr)"


def test_queries_have_the_new_value_show_has_both_and_a_rerun_has_the_first():
    run = train(script(FLAGS), {"lr": 0.2}, name="old", properties={"data": "v1"}, echo=False)
    files = {file: file.read_bytes() for file in run.run_dir.rglob("*") if file.is_file()}
    words = "--name new --flag LR=0.5 --flag code=008 --flag extra=1 --property data=v2"
    assert "Added 'flag_extra'" in tfruns("tag", "old", *words.split()).stderr
    assert all(file.read_bytes() == content for file, content in files.items())
    assert ids(ls_runs("lr == 0.5 and code == '008' and data == 'v2' and name == 'new'")) == [
        run.id
    ]
    shown = " ".join(tfruns("show", "new").stdout.split())
    assert "flag_lr 0.5, recorded as 0.2" in shown
    assert "flag_extra 1, added later" in shown
    assert json.loads(tfruns("show", "--format", "json").stdout)["recorded"]["name"] == "old"
    assert rerun("new", echo=False).flags == {"lr": 0.2, "code": "007"}

    tag_runs(run, flags={"extra": None, "code": "007"}, name="")
    assert (run_info(run).flags, run_info(run).name) == ({"lr": 0.5, "code": "007"}, None)
    assert resume_run(run, echo=False).flags["lr"] == 0.5
    assert resume_run(run, {"lr": 0.3}, echo=False).flags["lr"] == 0.3
    assert resume_run(run, {"lr": 0.2}, echo=False).flags["lr"] == 0.2


def test_corrections_that_are_made_at_once_are_all_kept():
    run_dir = make_run({f"f{n}": -1 for n in range(8)})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: tag_runs(run_dir, flags={f"f{n}": n}), range(8)))
    assert run_info(run_dir.name).flags == {f"f{n}": n for n in range(8)}


def test_a_secret_is_masked_and_a_damaged_correction_is_passed_over():
    run_dir = make_run({"lr": 1})
    tag_runs(run_dir, flags={"api_key": "Zq81xKw0Lm3Np7", "opt": {"beta": 0.9}})
    (run_dir / "tfruns.d" / f"labels.{9:020}.a.json").write_text('{"corrected": {"flag_lr": 5}}')
    assert run_info(run_dir).flags == {"lr": 1, "api_key": "***", "opt.beta": 0.9}
    assert not any(b"Zq81" in file.read_bytes() for file in run_dir.glob("tfruns.d/labels*"))


def test_a_live_run_and_lineage_are_not_corrected():
    with start_run({"lr": 1}) as run, pytest.raises(TfrunsError, match="has ended"):
        tag_runs(run, flags={"lr": 2})
    with pytest.raises(TfrunsError, match="lineage"):
        tag_runs(run, properties={"parent": None})
