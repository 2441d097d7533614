"""What an export or a saved page does to the file that is there already."""

import os
import stat
from pathlib import Path

import pytest

from tests.support import make_run, tfruns
from tfruns_py import ExportError, export_runs, ls_runs, view_run
from tfruns_py.tables import WRITERS, save_export


@pytest.fixture(autouse=True)
def run():
    return make_run({"lr": 1})


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("ending", WRITERS)
def test_a_link_stays_a_link_and_its_target_stays_private(ending):
    Path("paper").mkdir()
    (target := Path("paper/table")).touch(0o600)
    (link := Path(f"runs{ending}")).symlink_to(target)
    export_runs(ls_runs(), link)
    assert (link.is_symlink(), mode(target), os.listdir("paper")) == (True, 0o600, ["table"])
    assert target.stat().st_size > 0


def test_so_it_is_for_a_page_and_for_a_link_to_a_file_that_is_yet_to_be(run):
    Path("page.html").symlink_to("later.html")
    view_run(run, to="page.html")
    Path("later.html").chmod(0o640)
    view_run(run, to="page.html")
    assert (run.name in Path("later.html").read_text(), mode("later.html")) == (True, 0o640)


def test_a_private_file_is_private_while_it_is_written():
    Path("runs.csv").touch(0o600)
    seen = []
    save_export(Path("runs.csv"), lambda draft: seen.append(mode(draft)))
    assert seen == [0o600]


def test_a_hard_link_gets_the_table_and_a_failure_leaves_it_as_it_was(run):
    Path("other").write_text("old")
    os.link("other", "runs.xlsx"), os.link("other", "runs.csv")
    with pytest.raises(ExportError, match="too long"):
        export_runs(ls_runs().assign(note="x" * 40_000), "runs.xlsx")
    assert Path("other").read_text() == "old"
    export_runs(run, "runs.csv")
    assert run.name in Path("other").read_text()


def test_a_link_to_the_standard_output(run):
    Path("runs.csv").symlink_to("/dev/stdout")
    assert run.name in tfruns("export", "runs.csv").stdout


def test_a_link_to_itself_is_refused():
    Path("runs.csv").symlink_to("runs.csv")
    with pytest.raises(ExportError, match="symbolic links"):
        export_runs(ls_runs(), "runs.csv")
