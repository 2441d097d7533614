"""TensorBoard logs in S3 that we did not write."""

from pathlib import Path

from tests.boards import curve, shown
from tests.support import script, wait_for, write_events
from tfruns_py import history, import_runs, ls_runs, tensorboard, train
from tfruns_py.store.s3.bucket import Bucket


def test_a_board_follows_them_and_fetches_only_new_bytes(minio, bucket):
    content = write_events("a", [("loss", step, step) for step in range(3)]).read_bytes()
    name, cut = f"{bucket}/logs/job-1/events.out.tfevents.1.host", len(content) - 5
    minio.put(name, content[:cut])
    minio.put(f"{bucket}/logs/job-1/model.pt", b"large")
    with tensorboard(f"{bucket}/logs/") as board:
        assert (shown(board), curve(board, "job-1")) == (["job-1"], [0, 1])
        minio.put(name, bytes(cut) + content[cut:])  # to fetch the old bytes again would spoil them
        wait_for(lambda: curve(board, "job-1") == [0, 1, 2])
    assert list(history(f"{bucket}/logs").value) == [0, 1, 2]
    assert list(Path("..").rglob("model.pt")) == []


def test_they_are_imported_once_into_any_store(minio, bucket, machine):
    content = write_events("a", [("loss", 0, 1)]).read_bytes()
    minio.put(f"{bucket}/logs/lr=0.1/events.out.tfevents.1.host", content)
    for store in ("tfruns", f"{bucket}/store"):
        assert list(import_runs(f"{bucket}/logs", runs_dir=store).flag_lr) == [0.1]
        machine(f"after {store[:2]}")
        assert len(import_runs(f"{bucket}/logs", runs_dir=store)) == 0
        assert list(ls_runs(runs_dir=store).prop_imported_from) == [f"{bucket}/logs/lr=0.1"]


def test_a_script_that_logs_to_a_url_gets_its_own_metrics(
    minio, bucket, monkeypatch, no_tensorflow
):
    source = f"""
        from torch.utils.tensorboard import SummaryWriter
        with SummaryWriter("{bucket}/logs") as writer:
            writer.add_scalar("loss", 0.5, 0)
    """
    earlier = write_events("a", [("theirs", 0, 1)])
    Bucket(bucket).write(f"logs/{earlier.name}", earlier.read_bytes())
    monkeypatch.setenv("S3_ENDPOINT", minio.endpoint)
    run = train(script(source))
    assert run.metrics == {"loss": 0.5}
    with tensorboard(run) as board:
        assert curve(board, *shown(board)) == [0.5]
