import json
import os
import re
import shutil
import sqlite3
import sys
from contextlib import closing, nullcontext
from pathlib import Path

import psutil
import pytest
from alembic.script import ScriptDirectory

from tests.support import DATA, ids, index_at, make_run, script, wait_for, write_events
from tfruns_py import (
    ColumnError,
    StoreError,
    TfrunsWarning,
    col,
    history,
    import_runs,
    log_metrics,
    ls_runs,
    reindex,
    run_info,
    start_run,
    tag_runs,
    train,
)
from tfruns_py.common import RunPaths
from tfruns_py.index import refresh
from tfruns_py.index.database import alembic_config
from tfruns_py.index.schema import REVISION
from tfruns_py.rundir import RULES
from tfruns_py.store import folder, updates

DATABASE = Path("tfruns/runs.db")


def sql(statement):
    with closing(sqlite3.connect(DATABASE, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def settle():
    """Query until the index trusts its listing of the store."""
    wait_for(
        lambda: len(ls_runs()) >= 0 and json.loads(sql("select bookmark from folders")[0][0])[0]
    )


def test_reading_creates_nothing(project):
    assert ls_runs("eval_acc > 0.9", order="lr").empty
    assert ls_runs(runs_dir=project).empty
    assert reindex() == 0
    assert os.listdir() == []


def test_a_store_that_we_create_ignores_itself_in_git(monkeypatch):
    monkeypatch.setenv("TFRUNS_DIR", "else/where")
    train(script("pass"))
    assert Path("else/where/.gitignore").read_text() == "*\n"


@pytest.mark.parametrize("url", ["s3://bucket/x", Path("s3://bucket/x")])
def test_a_url_never_becomes_a_folder(url, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(StoreError, match="pip install 's3fs"):
        train(script("pass"), runs_dir=url)
    assert os.listdir() == ["train.py"]


def test_a_local_run_is_indexed_as_it_ends_and_a_cluster_job_is_not(monkeypatch):
    run = train(script("pass"))
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    train()
    assert sql("select id from runs") == [(run.id,)]
    assert len(ls_runs()) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda: DATABASE.unlink(),
        lambda: DATABASE.write_bytes(b"garbled" * 1000),
        lambda: DATABASE.write_bytes(DATABASE.read_bytes()[:5000]),
        lambda: DATABASE.write_bytes(DATABASE.read_bytes()[:8192].ljust(80000, b"x")),
        lambda: DATABASE.write_bytes(b""),
        lambda: sql("drop table cells"),
        lambda: sql("drop table alembic_version"),
        lambda: sql("update runs set row = '{'"),
    ],
    ids=["deleted", "garbled", "cut", "overwritten", "empty", "no table", "no version", "bad row"],
)
def test_a_lost_or_damaged_database_is_rebuilt_with_a_notice(damage, capsys):
    make_run({"lr": 1}, tags=["a"], name="n")
    before = ls_runs("lr == 1")
    capsys.readouterr()
    damage()
    assert ls_runs("lr == 1").equals(before)
    assert "Building the index" in capsys.readouterr().err


@pytest.mark.parametrize("first", ["live", "imported", "on a cluster"])
def test_the_first_query_of_a_new_store_says_nothing(first, capsys):
    with start_run() if first == "live" else nullcontext():
        if first == "imported":
            import_runs(write_events("logs", [("loss", 0, 1)]).parent)
        if first == "on a cluster":
            make_run(job="7")
        capsys.readouterr()
        assert len(ls_runs()) == 1
        assert capsys.readouterr().err == ""


@pytest.mark.parametrize("is_writable", [True, False])
def test_the_rows_of_a_released_index_are_read_again(is_writable, monkeypatch):
    shutil.copytree(DATA / "stores" / "feeed70", "tfruns")
    sql("update runs set row = replace(row, '0.6', '-1'), is_settled = 1")
    sql("update cells set number = -1 where number = 0.6")
    if not is_writable:
        monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    assert list(ls_runs("loss > 0").metric_loss) == [0.6] * 4
    assert sql("select * from alembic_version") == [(REVISION if is_writable else "0001",)]


def test_an_index_with_rows_for_each_edition_of_the_rules_is_rebuilt_once(capsys):
    run_dir = make_run(curves={"loss": [1]})
    index_at("0002")
    for key in (1, 2):
        sql(f"insert into folders values ({key}, '. by rules {key + 1}', 'x', '', '[]', 1)")
        sql(f"""insert into runs values ({key}, {key}, '{run_dir.name}', 0, 1, 'x',
            '["metric_loss"]', '[-1]', '{{}}', null)""")
    for notices in (1, 0):
        assert list(ls_runs().metric_loss) == [1]
        assert capsys.readouterr().err.count("Building the index") == notices
    assert sql("select count(*) from runs") == sql("select count(*) from folders") == [(1,)]


def test_each_edition_of_the_rules_has_a_revision_that_empties_the_index():
    revisions = ScriptDirectory.from_config(alembic_config(None)).walk_revisions()
    assert next(each.module.rules for each in revisions if hasattr(each.module, "rules")) == RULES


def test_names_of_any_length_are_columns():
    start = os.urandom(1500).hex()
    first, second = make_run({f"{start}a": 1, "lr": 1}), make_run({f"{start}b": [2]})
    assert ids(ls_runs(col(f"{start}a") == 1)) == [first.name]
    third = make_run({f"{start}a": 3})
    shutil.rmtree(first)
    assert ids(ls_runs(col(f"{start}a") > 0)) == [third.name]
    assert run_info(second).flags == {f"{start}b": [2]}
    (third / "tfruns.d/journal.0.jsonl").write_text(json.dumps({"flags": {"padding": start * 2}}))
    reindex()
    assert f"flag_{start}a" not in ls_runs()


def test_a_run_that_is_moved_away_as_it_is_read_is_gone_and_not_damaged(monkeypatch):
    make_run({"lr": 1}, {"loss": [1]})
    summarize = updates.summarize

    def move_first(state, scans):
        state.paths.root.rename("elsewhere")
        return summarize(state, scans)

    monkeypatch.setattr(updates, "summarize", move_first)
    assert ls_runs().empty


def test_a_new_change_log_is_not_taken_for_the_one_that_was_deleted():
    run_dir = make_run()
    for tags in (["a"], ["a", "b"]):
        Path("tfruns/.changes").unlink()
        tag_runs(run_dir, add=tags)
        assert ls_runs().tags.item() == tags


@pytest.mark.parametrize("content", ['{"format": 1, "sta', "[]", '{"format": 1, "status": 3}'])
def test_a_damaged_record_flags_that_run_alone(content):
    _, damaged = make_run({"lr": 1}), make_run({"lr": 2})
    (damaged / "tfruns.d/run.json").write_text(content)
    with pytest.warns(TfrunsWarning, match=f"{damaged.name}.*run.json"):
        table = ls_runs(order="lr")
    assert list(table.status) == ["unknown", "completed"]
    assert list(table.error_message.notna()) == [True, False]


def test_a_run_from_a_newer_release_is_listed_and_says_so():
    (make_run() / "tfruns.d/run.json").write_text('{"format": 99, "status": "completed"}')
    with pytest.warns(TfrunsWarning, match="needs a newer tfruns_py"):
        assert list(ls_runs().status) == ["unknown"]


def test_a_database_from_a_newer_release_is_left_untouched():
    make_run()
    ls_runs()
    sql("update alembic_version set version_num = '9999'")
    before = DATABASE.read_bytes()
    with pytest.raises(StoreError, match="newer tfruns_py"):
        ls_runs()
    assert train(script("pass")).status == "completed"
    assert DATABASE.read_bytes() == before


def test_the_migrations_make_the_schema_that_a_new_index_has():
    def schema():
        """Each table and index as a set of lines, since an added column comes last."""
        found = sql("select name, sql from sqlite_master where sql is not null")
        return {name: {*re.split(r"\s*[,\n]\s*", text.replace('"', ""))} for name, text in found}

    make_run(), ls_runs()
    new = schema()
    index_at("head")
    assert schema() == new
    assert "WITHOUT ROWID" in str(new["cells"])
    assert sql("select * from alembic_version") == [(REVISION,)]


def test_a_renamed_project_works_and_copied_runs_appear_once(project, monkeypatch):
    ours = make_run(curves={"loss": [1]})
    theirs = make_run(runs_dir="../other")
    shutil.copytree(ours, theirs.with_name(ours.name))
    ls_runs(), ls_runs(runs_dir="../other")
    renamed = project.rename(project.with_name("100% new?"))
    monkeypatch.chdir(renamed)
    shutil.copytree("../other", "tfruns", dirs_exist_ok=True)
    table = ls_runs()
    assert list(table.run_dir) == [str(renamed / "tfruns" / run.name) for run in (theirs, ours)]
    assert list(history(table).value) == [1]


def test_mv_and_rm_are_seen_at_the_next_query():
    removed, renamed, archived = make_run({"only": 1}), make_run(), make_run()
    settle()
    shutil.rmtree(removed)
    renamed.rename(renamed.with_name("best"))
    Path("tfruns/archive").mkdir()
    archived.rename(Path("tfruns/archive") / archived.name)
    assert ids(ls_runs()) == ["best"]
    assert run_info(ls_runs(archived=True)).id == archived.name
    with pytest.raises(ColumnError):
        ls_runs("only == 1")


def test_other_folders_are_ignored():
    run_dir = make_run()
    write_events("tfruns/experiment_1", [("loss", 0, 1)])
    Path("tfruns/notes.txt").touch()
    assert ids(ls_runs()) == [run_dir.name]


@pytest.mark.filterwarnings("ignore:.*(missing|cut short|damaged)")
@pytest.mark.parametrize("reverse", [False, True])
def test_a_run_that_is_being_copied_in_ends_up_whole(reverse):
    make_run()
    source = make_run({"lr": 1}, {"loss": [3, 2, 1]}, runs_dir="../other")
    for file in sorted(filter(Path.is_file, source.rglob("*")), reverse=reverse):
        copy = "tfruns" / file.relative_to(source.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        settle()
        if file.name != "run.json":
            copy.write_bytes(file.read_bytes()[:-10])
            settle()
        shutil.copy2(file, copy)
    assert ids(ls_runs("lr == 1 and loss == 1 and completed")) == [source.name]
    assert sql("select count(*) from runs where not is_settled") == [(0,)]


def test_a_query_looks_only_at_unfinished_runs(monkeypatch):
    for _ in range(5):
        make_run()
    with start_run() as live:
        settle()
        looked_at, look_at = [], folder.look_at
        monkeypatch.setattr(folder, "look_at", lambda path: looked_at.append(path) or look_at(path))
        monkeypatch.setattr(folder, "subfolders", None)
        log_metrics(loss=0.5)
        assert ids(ls_runs("loss == 0.5 and status == 'running'")) == [live.id]
        assert looked_at == [live.run_dir]
        monkeypatch.undo()


@pytest.fixture
def listings(monkeypatch):
    """The folders that queries have listed, in a store whose index is up to date."""
    listed, versions = [], folder.Store.versions
    monkeypatch.setattr(folder.Store, "versions", lambda *a: listed.append(a) or versions(*a))
    train(script("open('model.pt', 'w')"), name="first")
    settle()
    listed.clear()
    return listed


def test_what_we_change_ourselves_costs_no_listing(listings, monkeypatch):
    monkeypatch.setattr("tempfile._O_TMPFILE_WORKS", False)  # as on NFS
    trained, made = train(), [make_run({"n": n}) for n in range(3)]
    tag_runs(made[0], add="best")
    with start_run() as live:
        log_metrics(loss=1)
        assert set(ids(ls_runs("name is None"))) == {trained.id, live.id, *ids(made)}
    assert ids(ls_runs("'best' in tags or completed and loss == 1")) == [live.id, made[0].name]
    assert listings == []


@pytest.mark.parametrize("before", [0, 1])
@pytest.mark.parametrize("after", [0, 1])
def test_what_is_done_by_hand_shows_among_our_own_changes(listings, before, after):
    ours, theirs = make_run({"n": 1}), make_run({"n": 2}, runs_dir="elsewhere")
    best = ours.with_name("best")
    for change, expected in [
        (lambda: ours.rename(best), {"best": 1}),
        (lambda: (shutil.rmtree(best), shutil.copytree(theirs, best)), {"best": 2}),
        (lambda: shutil.copytree(best, ours), {"best": 2, ours.name: 2}),
        (lambda: shutil.rmtree(best), {ours.name: 2}),
    ]:
        settle()
        for step in [*[make_run] * before, change, *[make_run] * after]:
            step()
        assert dict(ls_runs("n > 0", columns="n").values) == expected


@pytest.mark.parametrize("move", [shutil.copytree, os.rename])
def test_a_change_by_hand_in_the_instant_of_our_own_is_found(listings, monkeypatch, move):
    first, mkdir = run_info("first").run_dir, Path.mkdir

    def meanwhile(path):
        monkeypatch.setattr(Path, "mkdir", mkdir)
        move(first, first.with_name("best"))
        mkdir(path)

    monkeypatch.setattr(Path, "mkdir", meanwhile)
    folder._make_run_dir(RunPaths(first.with_name("new")))
    if move is os.rename or first.parent.stat().st_nlink == 1:  # which no count of folders shows
        ls_runs()
        monkeypatch.setattr(folder, "_TRUSTED_SECONDS", -1)
    assert "best" in ids(ls_runs())


@pytest.mark.parametrize("log", [None, "", "other/1\n../2\n\0/3\n/4/a/b\n"])
def test_changes_that_only_a_lost_log_had_are_found(listings, log):
    tag_runs(run_info("first").run_dir, add="best")
    Path("tfruns/.changes").unlink() if log is None else Path("tfruns/.changes").write_text(log)
    assert ls_runs().tags.item() == ["best"]
    settle(), listings.clear(), ls_runs()
    assert listings == []


@pytest.fixture
def in_workers(monkeypatch):
    """Eight runs, which are enough here for two other processes to read them."""
    monkeypatch.setattr(refresh, "_CHUNK", 2)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    return [make_run({"n": n}, {"loss": [n, 9]}) for n in range(8)]


def test_other_processes_read_a_large_store_and_report_its_damage(in_workers, monkeypatch):
    (in_workers[0] / "tfruns.d/run.json").write_text("{")
    monkeypatch.setattr(updates, "summarize", None)
    with pytest.warns(TfrunsWarning, match=f"{in_workers[0].name}.*run.json"):
        assert list(ls_runs("min(loss) == n", order="n asc").flag_n) == list(range(8))


@pytest.mark.parametrize("python", ["false", "/nowhere/python"])
def test_a_store_is_read_even_if_no_worker_works(in_workers, monkeypatch, python):
    monkeypatch.setattr(sys, "executable", python)
    assert ids(ls_runs()) == ids(in_workers)[::-1]


def test_others_can_query_while_an_index_is_built(in_workers, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    counts, summarize = [], updates.summarize

    def count_first(state, scans):
        counts.append(sql("select count(*) from runs")[0][0])
        return summarize(state, scans)

    monkeypatch.setattr(updates, "summarize", count_first)
    assert (len(ls_runs()), counts) == (8, [0, 0, 2, 2, 4, 4, 6, 6])


@pytest.mark.parametrize("is_asked_meanwhile", [False, True])
def test_a_change_shows_though_its_writer_dies_right_after_it(monkeypatch, is_asked_meanwhile):
    run_dir, replace = make_run(), Path.replace
    settle()

    def replace_and_die(draft, target):
        assert not is_asked_meanwhile or ls_runs().tags.item() == []
        replace(draft, target)
        raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_and_die)
        with pytest.raises(SystemExit):
            tag_runs(run_dir, add="best")
    assert ls_runs().tags.item() == ["best"]


def test_an_edit_inside_a_finished_run_shows_after_reindex():
    run_dir = make_run()
    settle()
    write_events(run_dir / "logs", [("late", 0, 1)])
    assert "metric_late" not in ls_runs()
    assert reindex() == 1
    assert ls_runs().metric_late[0] == 1


def test_a_record_that_our_writers_change_shows_at_once():
    from tfruns_py.rundir.record import Record, save_record

    run_dir = make_run()
    settle()
    save_record(RunPaths(run_dir), Record("completed", name="renamed"))
    assert list(ls_runs().name) == ["renamed"]


@pytest.mark.skipif(sys.platform != "linux", reason="the cache is elsewhere")
def test_a_store_on_a_network_is_indexed_in_the_cache(project, tmp_path, monkeypatch):
    nfs = psutil.disk_partitions(all=True)[0]._replace(mountpoint=str(project), fstype="nfs4")
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [nfs])
    train(script("pass"))
    assert len(ls_runs()) == 1
    assert not DATABASE.exists()
    assert len(list((tmp_path / "cache").rglob("*.db"))) == 1


def test_a_run_that_takes_the_name_of_another_is_read():
    old, new = make_run({"n": 1}), make_run({"n": 2}, runs_dir="elsewhere")
    settle()
    assert list(ls_runs().flag_n) == [1]
    shutil.rmtree(old)
    shutil.copytree(new, old)
    assert list(ls_runs().flag_n) == [2]


def test_a_store_is_not_mistaken_for_the_archive_of_its_parent():
    with pytest.raises(StoreError, match="cannot be called 'archive'"):
        ls_runs(runs_dir="archive")
