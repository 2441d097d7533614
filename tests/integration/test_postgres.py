import os
import re
import sys
from pathlib import Path

import psycopg
import pytest
from alembic.command import upgrade
from sqlalchemy import create_engine

from tests.services.servers import Pooler
from tests.support import ROOT, TFRUNS, board_data, command, ids, make_run, script, wait_for
from tfruns_py import (
    StoreError,
    col,
    copy_run,
    latest_run,
    log_eval,
    ls_runs,
    run_info,
    start_run,
    tensorboard,
    train,
)
from tfruns_py.index.database import alembic_config


@pytest.fixture(autouse=True)
def database(postgres, project, monkeypatch):
    monkeypatch.setenv("TFRUNS_DATABASE_URL", url := postgres.new_database())
    return url


@pytest.mark.timeout(600)
def test_the_query_tests_pass(database):
    environment = os.environ | {"TEST_DATABASE_URL": database}
    words = ["-m", "pytest", "-q", "tests/query", "tests/rundir/test_r_format.py"]
    result = command(sys.executable, *words, cwd=ROOT, env=environment, timeout=600)
    assert result.returncode == 0, result.stdout[-5000:]


def test_the_oldest_index_is_upgraded_to_what_a_new_one_is(database):
    def schema():
        columns = "table_name, column_name, data_type, collation_name, is_nullable, column_default"
        queries = [
            f"SELECT {columns} FROM information_schema.columns WHERE table_schema = 'tfruns'",
            "SELECT indexdef FROM pg_indexes WHERE schemaname = 'tfruns'",
        ]
        assert ids(ls_runs("a == 1")) == [run.name]
        with psycopg.connect(database) as connection:
            return {row for query in queries for row in connection.execute(query)}

    run = make_run({"a": 1})
    new = schema()
    engine = create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(database))
    with engine.begin() as connection:
        connection.exec_driver_sql(
            "DROP SCHEMA tfruns CASCADE; CREATE SCHEMA tfruns; SET search_path = tfruns"
        )
        upgrade(alembic_config(connection), "0001")
    engine.dispose()
    assert schema() == new


def test_two_stores_never_mix_and_no_file_holds_the_password():
    ours, theirs = train(script("print('hello')")), make_run({"a": 1}, runs_dir="other")
    assert (ids(ls_runs()), ids(ls_runs(runs_dir="other"))) == ([ours.id], [theirs.name])
    assert "flag_a" not in ls_runs("completed", limit=0)
    files = [file for file in Path().rglob("*") if file.is_file()]
    assert [f for f in files if b"hunter2" in f.read_bytes() or f.suffix == ".db"] == []


def test_nul_and_long_texts():
    texts = ["a\0b", "a\x01", "a", os.urandom(20_000).hex()]
    for text in texts:
        make_run({"text": text, "na\0me": 1})
    assert list(ls_runs(order="text asc").flag_text) == sorted(texts)
    assert [list(ls_runs(col("text") == text).flag_text) for text in texts] == [[t] for t in texts]


def test_names_of_any_length_are_columns():
    name = os.urandom(1500).hex()
    long, _ = make_run({name: 1}), make_run({"lr": 1})
    assert ids(ls_runs(col(name) == 1)) == [long.name]
    assert run_info(long).flags == {name: 1}


def test_a_server_that_rounds_floats_keeps_no_outdated_value(database):
    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {connection.info.dbname} SET extra_float_digits = 0")
    with start_run():
        for value in (0.1 + 0.2, 2 / 3):
            log_eval(acc=value)
            assert list(ls_runs(order="eval_acc", limit=1).eval_acc) == [value]
        assert ls_runs("eval_acc < 0.5").empty


def test_many_processes_open_a_new_database_at_once(spawn):
    make_run()
    assert [process.wait() for process in [spawn(*TFRUNS, "ls") for _ in range(8)]] == [0] * 8


def test_with_a_shared_index_a_new_machine_fetches_no_records(bucket, machine, monkeypatch):
    copy_run(make_run({"a": 1}, {"loss": [2]}), bucket)
    monkeypatch.setenv("TFRUNS_DIR", bucket)
    ls_runs()
    machine("new")
    table = ls_runs("loss == 2")
    assert (list(table.flag_a), list(Path(table.run_dir[0]).rglob("*.json"))) == ([1], [])
    assert run_info(table).provenance.files == {}


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:1/x",
        "postgresql://me:a@hunter2@127.0.0.1:1/x",
        "postgres://127.0.0.1:1/x?password=hunter2",
        "mysql://me:hunter2@127.0.0.1:1/x",
        "hunter2",
    ],
)
def test_no_message_has_the_password(url, monkeypatch):
    monkeypatch.setenv("TFRUNS_DATABASE_URL", url)
    assert train(script("")).status == "completed"
    with pytest.raises(StoreError, match="TFRUNS_DATABASE_URL") as caught:
        ls_runs()
    assert "hunter2" not in str(caught.value)


def test_a_database_in_sql_ascii(postgres, monkeypatch):
    monkeypatch.setenv("TFRUNS_DATABASE_URL", postgres.new_database("ENCODING 'SQL_ASCII'"))
    make_run({"größe": "zug"})
    make_run({"größe": "über"}).rename("tfruns/модель")
    assert list(ls_runs(order=col("größe").asc())["flag_größe"]) == ["zug", "über"]
    assert ids(ls_runs(col("größe").contains("ü"))) == [run_info("модель").id] == ["модель"]


def test_a_database_that_cannot_hold_a_text_says_what_would(postgres, monkeypatch):
    monkeypatch.setenv("TFRUNS_DATABASE_URL", postgres.new_database("ENCODING 'LATIN1'"))
    assert train(script(""), name="модель").status == "completed"
    with pytest.raises(StoreError, match="encoding is UTF8"):
        ls_runs()


def test_behind_a_pooler_that_gives_each_transaction_another_session(database, monkeypatch):
    with Pooler(database) as pooler:
        monkeypatch.setenv("TFRUNS_DATABASE_URL", pooler.url)
        run = train(script(""))
        assert ids(ls_runs("completed")) == [run.id]
    with psycopg.connect(database) as connection:
        tables = connection.execute("SELECT schemaname FROM pg_tables WHERE tablename = 'runs'")
        assert tables.fetchall() == [("tfruns",)]


def test_a_server_that_stops_answering_does_not_hang_a_run(database, monkeypatch, capsys):
    monkeypatch.setattr("tfruns_py.index.postgres._DEADLINE_SECONDS", 2)
    with Pooler(database) as pooler:
        monkeypatch.setenv("TFRUNS_DATABASE_URL", pooler.url)
        make_run(), ls_runs()
        with pooler.frozen():
            run = train(script(""))
        assert "saved, but not yet indexed" in capsys.readouterr().err
        assert latest_run().id == run.id


@pytest.mark.parametrize(
    "damage",
    [
        "DROP TABLE tfruns.cells",
        "DROP TABLE tfruns.alembic_version",
        "UPDATE tfruns.runs SET row = '{'",
    ],
)
def test_the_advice_for_a_damaged_index_cures_it(damage, database):
    make_run({"a": 1}), ls_runs()
    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute(damage)
        with pytest.raises(StoreError) as caught:
            ls_runs("a == 1")
        connection.execute(re.search("run (DROP.*CASCADE)", str(caught.value))[1])
    assert len(ls_runs("a == 1")) == 1


def test_a_board_outlives_an_outage(postgres):
    make_run(curves={"loss": [1]})
    with tensorboard("completed") as board:
        postgres.stop()
        try:
            wait_for(lambda: "PostgreSQL" in str(board_data(board.url, "plugin/runs/state")))
            assert len(board_data(board.url, "runs")) == 1
            make_run(curves={"loss": [2]})
        finally:
            postgres.start()
        wait_for(lambda: len(board_data(board.url, "runs")) == 2)
