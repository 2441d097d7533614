"""A store in S3, on a real MinIO."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
import s3fs

from tests.boards import curve, shown, status
from tests.manual import copy_example, follow
from tests.services.servers import Minio
from tests.support import (
    CLIMBS,
    DATA,
    TFRUNS,
    board_data,
    command,
    ids,
    make_run,
    script,
    tfruns,
    wait_for,
    wait_for_text,
)
from tfruns_py import (
    StoreError,
    clean_runs,
    compare_runs,
    copy_run,
    copy_run_files,
    delete_run_files,
    history,
    import_runs,
    latest_run,
    ls_runs,
    purge_runs,
    rerun,
    restore_runs,
    run_info,
    set_better,
    start_run,
    tag_runs,
    tensorboard,
    train,
    tune,
    view_run,
)
from tfruns_py.common import RunPaths
from tfruns_py.store import store_of
from tfruns_py.store.s3 import mirror
from tfruns_py.store.s3.bucket import Bucket, in_parallel
from tfruns_py.tracking import Recorder

QUICK = """
    from tfruns_py import flags, log_eval, log_metrics
    F = flags(x=1)
    print("trained")
    log_metrics(loss=F.x), log_metrics(loss=F.x + 1), log_eval(acc=F.x / 4)
    open("model.pt", "w").write("weights")
"""
WAITS = """
    import os, time
    from tfruns_py import log_metrics
    log_metrics(loss=2)
    open("model.pt", "w").write("weights")
    while not os.path.exists("go"):
        time.sleep(0.05)
    log_metrics(loss=1)
"""


@pytest.fixture(autouse=True)
def store(bucket, monkeypatch):
    monkeypatch.setenv("TFRUNS_DIR", f"{bucket}/project")
    return f"{bucket}/project"


@pytest.fixture
def requests(monkeypatch):
    """The operation and key of each request that this process makes from now on."""
    made, send = [], s3fs.S3FileSystem._call_s3

    async def counted(self, method, *args, **options):
        made.append((method, options.get("Key")))
        return await send(self, method, *args, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", counted)
    return made


def test_two_machines_train_while_a_third_queries_and_watches(machine, spawn, monkeypatch):
    monkeypatch.setenv("SM_TRAINING_ENV", '{"job_name": "job-7"}')
    script(WAITS)
    writers = [machine(name) or spawn(*TFRUNS, "train", "--name", name) for name in "ab"]
    machine("c")
    with tensorboard("loss < 9") as board:
        wait_for(lambda: list(ls_runs().get("metric_loss", [])) == [2, 2], seconds=30)
        assert (set(ls_runs().status), set(ls_runs().prop_sagemaker_job)) == (
            {"running"},
            {"job-7"},
        )
        Path("go").touch()
        assert [writer.wait() for writer in writers] == [0, 0]
        assert ls_runs(order="name asc")[["name", "status", "metric_loss"]].values.tolist() == [
            [name, "completed", 1] for name in "ab"
        ]
        wait_for(lambda: [curve(board, name) for name in shown(board)] == [[2, 1]] * 2)
    assert sorted(os.listdir()) == ["go", "model.pt", "train.py"]


def test_records_come_first_and_the_rest_on_demand(machine, requests, store):
    first = tune(script(QUICK), {"x": [1, 2]}).id[0]
    set_better(higher="loss")
    machine("other")
    del requests[:]
    assert list(ls_runs("min(loss) == 1").eval_acc) == [0.25]
    assert not [key for _, key in requests if key and "/tfruns.d/" not in key]

    run = run_info(first)
    assert (list(history(run).value), run.output) == ([1, 2], "trained\n")
    assert all(text in view_run(run, to="a.html").html for text in ("model.pt", "log_eval"))
    assert "+0.25 better" in compare_runs(to="b.html").html
    assert "+1 better" in compare_runs(to="b.html").html  # as the first machine has said
    assert not (run.run_dir / "model.pt").exists()
    assert (copy_run_files(run, "out")[0] / "model.pt").read_text() == "weights"
    assert list(tune("train.py", {"x": [1, 2, 3]}, resume=True).flag_x) == [3]
    assert rerun(run).evaluation == run.evaluation


def test_a_function_of_curves_fetches_the_events_in_question_once(machine, requests, store):
    curves = [{"loss": [3, n, 2], "acc": [0.1, n / 4, 0.9]} for n in range(4)]
    made = [make_run({"n": n}, own, runs_dir="local") for n, own in enumerate(curves)]
    copy_run(made, store)
    machine("other")
    for fetched in ({made[1].name, made[3].name}, set()):
        del requests[:]
        table = ls_runs("n in [1, 3]", order="best", columns="best = at(acc, min(loss))")
        assert list(table.best) == [0.9, 0.25]
        assert {key.split("/")[1] for _, key in requests if "tfevents" in str(key)} == fetched


def test_tags_clean_purge_and_copies_reach_every_machine(machine, minio, bucket, store):
    made = [make_run({"n": n}, {"loss": [n]}, runs_dir="local") for n in range(2)]
    copy_run(made, store)
    machine("other")
    with pytest.raises(StoreError, match="is there already"):
        copy_run(made[0], store)
    tag_runs("n == 1", add="best", note="keep")
    clean_runs(ls_runs())
    machine("cache")
    assert (len(ls_runs()), restore_runs("'best' in tags")) == (0, [made[1].name])
    machine("third")
    assert purge_runs(confirm=True) == [made[0].name]
    assert not [key for key in minio.keys(bucket) if made[0].name in key]
    machine("other")
    assert (ids(ls_runs()), len(ls_runs(archived=True))) == ([made[1].name], 0)
    back = run_info(copy_run(latest_run(), "back")[0])
    assert (back["note"], back.problems, list(history(back).value)) == ("keep", [], [1])


def test_over_a_thousand_runs_and_an_unchanged_store_costs_no_request_for_each(store, requests):
    record = (make_run(runs_dir="local") / "tfruns.d" / "run.json").read_bytes()
    record = record.replace(b'"sizes"', b'"sizes": {}, "x"')
    names = [f"2026-01-01T00-00-00Z-{n:04}" for n in range(1010)]
    in_parallel(lambda name: Bucket(store).write(f"{name}/tfruns.d/run.json", record), names)
    assert sorted(ls_runs().id) == names
    del requests[:]
    assert len(ls_runs("completed")) == 1010
    assert [method for method, _ in requests] == ["list_objects_v2"] * 3


def test_first_requests_made_at_once_share_one_client(minio, bucket, monkeypatch):
    made, init = [], s3fs.S3FileSystem.__init__

    def counted(self, **options):
        made.append(self)
        init(self, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "__init__", counted)
    in_parallel(lambda name: Bucket(bucket).write(name, b""), "abcdefghijklmnop")
    assert (len(made), len(minio.keys(bucket))) == (1, 16)


def test_runs_that_another_tool_copied_in_are_found(minio, store):
    for file in filter(Path.is_file, (DATA / "r_tfruns" / "runs").rglob("*")):
        minio.put(f"{store}/{file.relative_to(DATA / 'r_tfruns' / 'runs')}", file.read_bytes())
    minio.put(f"{store}/logs/other.txt", b"")
    theirs = ls_runs(runs_dir=shutil.copytree(DATA / "r_tfruns" / "runs", "runs"))
    assert ls_runs().drop(columns="run_dir").equals(theirs.drop(columns="run_dir"))


def test_an_outage_stops_neither_training_nor_a_board(minio, machine, spawn, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    with tensorboard(latest_n=5) as board:
        machine("writer")
        writer = spawn(*TFRUNS, "train", script(WAITS), stderr=subprocess.PIPE, text=True)
        wait_for_text("model.pt")
        minio.stop()
        try:
            Path("go").touch()
            assert "is uploaded when this machine next uses the store" in writer.communicate()[1]
            assert writer.returncode == 0
            wait_for(lambda: "Cannot use s3:" in str(board_data(board.url, "plugin/runs/state")))
            assert status(f"{board.url}health") == 200
        finally:
            minio.start()
        assert "Finished uploading 1 run" in tfruns("ls").stderr
        wait_for(lambda: [curve(board, name) for name in shown(board)] == [[2, 1]])


def test_a_lost_machine_costs_under_half_a_minute(machine, minio, bucket, spawn):
    machine("lost")
    writer = spawn(*TFRUNS, "train", script(WAITS))
    wait_for_text("model.pt")
    wait_for(lambda: any(key.endswith("/model.pt") for key in minio.keys(bucket)), seconds=30)
    machine("other")
    wait_for(lambda: latest_run().metrics, seconds=5)
    family = psutil.Process(writer.pid).children()
    os.killpg(writer.pid, signal.SIGKILL)
    psutil.wait_procs(family, 1), writer.wait()
    assert (latest_run().status, latest_run().metrics) == ("killed", {"loss": 2})
    assert (copy_run_files(latest_run(), "out")[0] / "model.pt").read_text() == "weights"


def test_a_versioned_bucket_grows_in_line_with_a_long_run(minio, bucket, machine, monkeypatch):
    client, name = minio.client(), bucket.removeprefix("s3://")
    client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    monkeypatch.setattr(mirror, "_PIECES_TO_JOIN", 4)
    run_dir = make_run(
        status="running",
        start=time.time(),
        host="far",
        pid_scope="far",
        sizes=None,
        runs_dir="local",
    )
    sender, recorder = mirror.Upload(f"{bucket}/project", run_dir), Recorder(RunPaths(run_dir))
    machine("reader")
    for step in range(60):
        recorder.scalar("x" * 20_000, step, None)
        sender.send(sender.files(), in_pieces=True)
        if step in (20, 27, 59):
            assert list(history(run_dir.name).value) == list(range(step + 1))
    recorder.close()
    assert 0 < sum("piece" in key for key in minio.keys(bucket)) < 12
    machine("new reader")
    assert len(history(f"{bucket}/project/{run_dir.name}/logs")) == 60

    sender.finish()
    versions = client.list_object_versions(Bucket=name)["Versions"]
    [events] = run_dir.rglob("*tfevents*")
    assert sum(version["Size"] for version in versions) < 5 * events.stat().st_size
    assert minio.read(f"{bucket}/project/{run_dir.name}/logs/{events.name}") == events.read_bytes()
    assert not any("piece" in key for key in minio.keys(bucket))


def test_a_reader_follows_pieces_that_are_joined_after_it_has_listed_them(store):
    bucket, file = Bucket(store), Path("file")
    file.write_text("ab")
    bucket.upload(file, "log", 2)
    file.write_text("abcd")
    bucket.upload_piece(file, "log", 2, 4)
    listed = bucket.objects()["log"]
    bucket.upload(file, "log", 4)
    bucket.remove_pieces()
    bucket.download_rest("log", Path("copy"), listed)
    assert Path("copy").read_text() == "abcd"


def test_a_checkpoint_arrives_whole_with_its_hidden_and_its_large_files(machine):
    source = """
        import os, tfruns_py
        os.chdir(tfruns_py.run_dir())
        os.makedirs("ckpt/.hidden")
        for name in (".metadata", ".hidden/.zarray", ".20260131.bak"):
            open(f"ckpt/{name}", "w").write(name)
        open("ckpt/large", "wb").write(os.urandom(35 * 2**20))
    """
    run = train(script(source))
    machine("other")
    [copy] = copy_run_files(run.id, "out")
    assert command("diff", "-r", run.run_dir / "ckpt", copy / "ckpt").returncode == 0


def test_one_bucket_name_on_two_servers_is_two_stores(minio, bucket, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    with Minio(tmp_path / "second") as second:
        second.client().create_bucket(Bucket=bucket.removeprefix("s3://"))
        Path(os.environ["AWS_CONFIG_FILE"]).write_text(
            f"[profile a]\nendpoint_url = {minio.endpoint}\n"
            f"[profile b]\nendpoint_url = http://127.0.0.1:1\nservices = b\n"
            f"[services b]\ns3 =\n  endpoint_url = {second.endpoint}\n"
        )
        monkeypatch.setenv("AWS_PROFILE", "a")
        with start_run() as unsent:
            monkeypatch.setenv("AWS_PROFILE", "b")
        theirs = train(script(""))
        assert ids(ls_runs()) == [theirs.id]
        assert not any(unsent.id in key for key in second.keys(bucket))
    monkeypatch.setenv("AWS_PROFILE", "a")
    assert ids(ls_runs("completed")) == [unsent.id]


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("AWS_SECRET_ACCESS_KEY", "wrong", "Check your AWS credentials"),
        ("TFRUNS_DIR", "s3://no-such-bucket/x", "bucket does not exist"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:1", "Could not connect"),
        ("AWS_ENDPOINT_URL", "no address", "Invalid endpoint"),
        ("AWS_PROFILE", "mistyped", "(mistyped) could not be found"),
    ],
)
def test_a_store_that_cannot_be_reached_is_one_quick_message(variable, value, message, monkeypatch):
    monkeypatch.setenv(variable, value)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    for words in (["ls"], ["tensorboard", os.environ["TFRUNS_DIR"]]):
        result = tfruns(*words, timeout=20)
        assert (result.returncode, len(result.stderr.splitlines())) == (1, 1), result.stderr
        assert message in result.stderr
    assert train(script(QUICK))["eval_acc"] == 0.25


def test_a_search_that_is_resumed_on_another_machine_prunes_by_the_first_ones_runs(machine, capsys):
    goal = {"maximize": "max(val_acc)", "prune": "val_acc", "resume": True}
    tune(script(CLIMBS), {"level": [5, 7, 6]}, **goal)
    machine("b")
    assert list(tune("train.py", {"level": [5, 6, 7, 1]}, **goal).status) == ["pruned"]
    assert "The best of 4 runs has max(val_acc)=0.7: level=7" in capsys.readouterr().err


def test_one_machine_frees_space_and_corrects_and_all_see_it(machine, minio, store):
    machine("a")
    run = train(script(QUICK + "    open('large.pt', 'w').write('x' * 50_000)"), echo=False)
    size = ls_runs().disk_bytes.item()
    machine("b")
    assert (ls_runs().disk_bytes.item(), list(latest_run().files)) == (
        size,
        ["large.pt", "model.pt"],
    )
    assert not (latest_run().run_dir / "large.pt").exists()
    assert len(delete_run_files(run.id, "large.*", confirm=True)) == 1
    tag_runs(run.id, flags={"x": 2})
    for name in "bac":
        machine(name)
        found = latest_run()
        assert (found["disk_bytes"], found.flags) == (size - 50_000, {"x": 2})
        assert {name: file.read_text() for name, file in found.files.items()} == {
            "model.pt": "weights"
        }
        assert found.provenance.files_deleted == {"large.pt": 50_000}


def test_runs_go_from_one_bucket_to_others_directly_and_by_a_zip(machine, bucket, store):
    run = train(script(QUICK), echo=False)
    machine("b")
    copy_run(run.id, "runs.zip")
    for name, source in {"direct": store, "zipped": "runs.zip"}.items():
        assert ids(import_runs(source, runs_dir=f"{bucket}/{name}")) == [run.id]
        machine(name)
        assert import_runs(source, runs_dir=f"{bucket}/{name}").empty
        copy = latest_run(runs_dir=f"{bucket}/{name}")
        assert (copy["eval_acc"], copy.files["model.pt"].read_text()) == (0.25, "weights")


def test_a_file_that_is_deleted_while_another_machine_adds_to_its_run_stays_deleted(machine):
    machine("a")
    run = train(script(QUICK), echo=False)
    with store_of(run.run_dir).adding_to(run.run_dir):
        machine("b")
        delete_run_files(run.id, "*.pt", confirm=True)
        machine("a")
    assert (list(latest_run().files), latest_run().provenance.files_deleted) == (
        [],
        {"model.pt": 7},
    )


def test_the_example_in_the_manual_prints_what_it_shows(minio, bucket):
    minio.client().create_bucket(Bucket="lab")
    copy_example()
    follow("docs/guides/team.md")
