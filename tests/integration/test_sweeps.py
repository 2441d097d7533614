from pathlib import Path

from distributed import Client

from tests.support import CLIMBS, script
from tfruns_py import run_info, tune
from tfruns_py.workspace import copies, opening


def test_eight_parallel_runs_each_load_their_own_torch_files(no_tensorflow, project, monkeypatch):
    monkeypatch.setattr(copies, "MOST_BYTES_COPIED", 0)  # as if each file were too large to copy
    source = """
        import argparse, os, time
        parser = argparse.ArgumentParser()
        parser.add_argument("--n", type=int)
        n = parser.parse_args().n
        import torch

        for name in ("model.pt", "checkpoints/best.pt"):
            torch.save(torch.tensor(n), name)
        open(f"saved/{n}", "w").close()
        while len(os.listdir("saved")) < 8:
            time.sleep(0.05)
        print(torch.load("model.pt").item(), torch.load("checkpoints/best.pt").item())
    """
    olds = [Path(script("old", name)) for name in ("model.pt", "checkpoints/best.pt")]
    table = tune(script(source), {"n": range(8)}, workers=8, share="saved")
    for n, run in enumerate(map(run_info, table.id)):
        assert run.output == f"{n} {n}\n"
        assert set(run.provenance.files) == {"model.pt", "checkpoints/best.pt"}
    assert [old.read_text() for old in olds] == ["old", "old"]


def test_tensorflows_and_keras_files_are_isolated(monkeypatch):
    monkeypatch.setattr(opening, "MOST_ENTRIES", 0)  # as if each folder were too large to copy
    source = """
        N = 0
        import keras, tensorflow as tf
        module = tf.Module()
        module.weight = tf.Variable(N)
        tf.train.Checkpoint(m=module).save("a/ckpt")
        tf.train.CheckpointManager(tf.train.Checkpoint(m=module), "b", 1).save()
        tf.saved_model.save(module, "c")
        model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
        model.save_weights("d/m.weights.h5")
    """
    names = ["a/checkpoint", "b/ckpt-1.index", "c/saved_model.pb", "c/variables/variables.index"]
    olds = [Path(script("", name)) for name in (*names, "d/m.weights.h5")]
    run = run_info(tune(script(source), {"N": [1]}, check=True))
    assert {file: file.read_bytes() for file in Path().glob("[abcd]/**/*.*")} == dict.fromkeys(
        olds[1:], b""
    )
    assert all((run.run_dir / old).stat().st_size for old in olds)


def test_a_sweep_on_a_dask_cluster():
    source = "from tfruns_py import flags, log_eval\nlog_eval(y=1 / flags(x=0).x)"
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1"}
    with Client(**options, dashboard_address=None) as client:
        table = tune(script(source), {"x": [1, 0, 2, 4]}, executor=client.get_executor())
        goal = {"maximize": "eval_acc", "prune": "val_acc", "executor": client.get_executor()}
        search = tune(script(CLIMBS), {"level": [1, 5, 6, 7]}, **goal)
    assert list(search.status) == ["pruned", "completed", "completed", "completed"]
    assert list(table.status) == ["completed", "failed", "completed", "completed"]
    assert list(table.eval_y.dropna()) == [1, 0.5, 0.25]


def test_a_writer_that_buffers_shows_its_points_in_time_to_prune_by():
    source = """
        LEVEL = 0
        import sys, time
        sys.modules["torch"] = sys.modules["tensorflow"] = None  # which it would import
        from tensorboardX import SummaryWriter
        writer = SummaryWriter()
        for epoch in range(6):
            time.sleep(0.1 + 60 * (LEVEL == 1 and epoch == 3))
            writer.add_scalar("Loss/val", 1 / LEVEL, epoch * 500)
    """
    table = tune(script(source), {"LEVEL": [1, 5, 6, 7]}, prune="Loss/val", workers=2)
    assert list(table.status) == ["pruned", "completed", "completed", "completed"]
