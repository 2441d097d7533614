"""A store that a release wrote opens whole: we report of it all that the release itself did."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

from tests.support import DATA, ids
from tfruns_py import TfrunsWarning, ls_runs, reindex, rerun, run_info

STORES = DATA / "stores"
RELEASES = [file.stem for file in sorted(STORES.glob("*.json"))]


def without_new_columns(row):
    return {name: value for name, value in row.items() if name != "disk_bytes"}


@pytest.mark.parametrize("has_index", [True, False], ids=["with its index", "without"])
@pytest.mark.parametrize("release", RELEASES)
def test_rows_curves_files_attempts_and_evaluations_are_as_the_release_reported(
    release, has_index, capsys
):
    shutil.copytree(STORES / release, "tfruns")
    if not has_index:
        Path("tfruns/runs.db").unlink()
    report = runpy.run_path(STORES / "report.py")["report"]
    reported = json.loads(json.dumps(report()), object_hook=without_new_columns)
    assert reported == json.loads((STORES / f"{release}.json").read_text())
    assert "damaged" not in capsys.readouterr().err


@pytest.mark.parametrize("release", RELEASES)
def test_a_filter_on_a_curve_matches_what_the_release_recorded(release):
    shutil.copytree(STORES / release, "tfruns")
    reported = json.loads((STORES / f"{release}.json").read_text())
    least = {
        row["id"]: min(value for _, _, value in reported["runs"][row["id"]]["curves"]["loss"])
        for row in reported["listed"]
    }
    assert ids(ls_runs("min(loss) < 0.21")) == [i for i, loss in least.items() if loss < 0.21]


@pytest.mark.filterwarnings("ignore:Packages have changed")
def test_a_run_of_the_first_release_can_be_rerun():
    shutil.copytree(STORES / "feeed70", "tfruns")
    assert rerun("lr == 0.02").provenance.files["weights.txt"].read_text() == "0.02"


def test_the_loss_of_a_released_runs_printed_curves_is_reported():
    shutil.copytree(STORES / "6b07a8e", "tfruns")
    next(run_info("child").run_dir.glob("tfruns.d/printed/*")).unlink()
    with pytest.warns(TfrunsWarning, match="printed.* is missing"):
        reindex()
