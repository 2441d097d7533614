import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import plugins_in, python, script
from tfruns_py import history, import_runs, ls_runs, run_info, train

pytestmark = pytest.mark.usefixtures("no_tensorflow")
WRITERS = ["torch.utils.tensorboard", "tensorboardX"]


def events_outside_the_store():
    return [file for file in Path("..").rglob("*tfevents*") if "tfruns" not in file.parts]


@pytest.mark.parametrize("module", WRITERS)
def test_events_land_in_the_run_whatever_folder_is_named(module, tmp_path):
    source = f"""
        import os, pathlib, time, torch
        from {module} import SummaryWriter
        folders = ["logs/run_a", "logs/" + time.strftime("%Y%m%d-%H%M%S"), "runs/experiment_1"]
        for number, folder in enumerate([*folders, None, pathlib.Path({str(tmp_path / "far")!r})]):
            writer = SummaryWriter(folder)
            for step in range(3):  # and it is never closed
                writer.add_scalar(f"loss{{number}}", step, step)
        writer = SummaryWriter("logs/run_a")
        named = getattr(writer, "log_dir", None) or writer.logdir
        torch.save([1], os.path.join(named, "model.pt"))
        print(named, torch.load("logs/run_a/model.pt"))
        writer.add_scalars("acc", {{"train": 1, "val": 2}})
        writer.add_hparams({{"lr": 0.1, "name": "a"}}, {{"hparam/score": 3}})
    """
    run = train(script(source))
    assert run.output == "logs/run_a [1]\n"
    assert [run.metrics[f"loss{number}"] for number in range(5)] == [2] * 5
    assert (len(run.metrics), run["hparam/score"]) == (8, 3)
    assert {"lr": 0.1, "name": "a"}.items() <= run.flags.items()
    assert events_outside_the_store() == []
    folders = {file.relative_to(run.run_dir).parts[0] for file in run.run_dir.rglob("*tfevents*")}
    assert folders - {"tfruns.d"} == {"logs"}  # a slow run has system curves too
    assert list(run.provenance.files) == ["logs/run_a/model.pt"]


def tracked_and_imported(source, folder):
    assert (result := python(script(source))).returncode == 0, result.stderr
    return run_info(import_runs(folder).id.item()), train("train.py")


@pytest.mark.parametrize(("module", "start"), [(WRITERS[0], "Loss_"), (WRITERS[1], "")])
def test_writers_that_take_turns_and_odd_keys_of_add_scalars(module, start):
    source = f"""
        from {module} import SummaryWriter
        writers = [SummaryWriter("logs/a", filename_suffix=suffix) for suffix in "xy"]
        for step in range(7):
            writers[step % 2].add_scalar("turns", 9 - step, step)
        writers[0].add_scalars("Loss", {{"train": 1, "val/clean": 2, "version_1": 3}}, 0)
        for writer in writers:
            writer.close()
    """
    keys = {"train": 1, "val/clean": 2, "version_1": 3}
    for run in tracked_and_imported(source, "logs"):
        assert run.metrics == {"turns": 3} | {f"{start}{k}/Loss": v for k, v in keys.items()}
        assert list(history(run, "turns").step) == list(range(7))


def test_lightning_gives_the_same_flags_and_curves_tracked_or_imported():
    source = """
        import dataclasses, pathlib, lightning, numpy, torch
        @dataclasses.dataclass
        class Schedule:
            warmup: int = 5
        class Model(lightning.LightningModule):
            def __init__(self, **settings):
                super().__init__()
                self.save_hyperparameters()
                self.layer = torch.nn.Linear(1, 1)
            def on_train_start(self):
                self.logger.log_hyperparams(self.hparams, {"loss": 0, "never": 0})
            def training_step(self, batch, step):
                self.log_dict({"hp_metric": [0.5, 0.6, 0.7][step], "loss": 3.0 - step})
                return self.layer(batch).sum()
            def test_step(self, batch):
                self.log("test_acc", 1.0)
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)
        model = Model(
            lr=numpy.float64(0.3), data=pathlib.Path("data/b"), size="1e3", nothing=None,
            opt={"betas": (0.9, 0.99), "decay": {"rate": 1}}, schedule=Schedule(),
            kind=torch.nn.ReLU, layer=torch.nn.Linear(1, 2), weight=torch.tensor([2.5]),
            dtype=torch.float16, device=torch.device("cpu"), shape=torch.Size([1, 2]),
        )
        data = torch.utils.data.DataLoader(torch.ones(3, 1))
        trainer = lightning.Trainer(max_epochs=1, log_every_n_steps=1, enable_checkpointing=False)
        trainer.fit(model, data)
        trainer.test(model, data)
    """
    imported, tracked = tracked_and_imported(source, "lightning_logs")
    assert imported.flags == tracked.flags
    assert {"lr": 0.3, "data": "data/b", "size": "1e3"}.items() <= imported.flags.items()
    for run in (imported, tracked):
        assert run.metrics == {"hp_metric": 0.7, "loss": 1, "test_acc": 1, "epoch": 1}
        assert list(history(run, "hp_metric, loss").value) == [0.5, 0.6, 0.7, 3, 2, 1]


def test_every_kind_of_summary_and_file_comes_along():
    source = """
        import h5py, numpy, safetensors.torch, torch, warnings
        from matplotlib.figure import Figure
        from torch.utils.tensorboard import SummaryWriter
        warnings.simplefilter("ignore")
        model, x = torch.nn.Linear(2, 2), torch.ones(3, 2)
        with SummaryWriter("runs/a") as writer:
            writer.add_graph(model, x)
            writer.add_histogram("weights", model.weight)
            writer.add_image("image", torch.rand(3, 4, 4))
            writer.add_audio("sound", torch.zeros(100))
            writer.add_text("text", "words")
            writer.add_embedding(x, metadata=["a", "b", "c"])
        handler = torch.profiler.tensorboard_trace_handler("runs/a")
        with torch.profiler.profile(on_trace_ready=handler):
            model(x)
        torch.save(model.state_dict(), "model.pt")
        torch.jit.script(model).save("scripted.pt")
        safetensors.torch.save_file(model.state_dict(), "model.safetensors")
        numpy.save("array", [1])
        Figure().savefig("plot.png")
        with h5py.File("weights.h5", "w") as file:
            file["a"] = [1]
    """
    run = train(script(source))
    logs = run.run_dir / "logs/runs/a"
    assert plugins_in(logs) >= {"graphs", "histograms", "images", "audio", "text"}
    assert (logs / "00000/default/tensors.tsv").exists()
    assert len([*logs.glob("*.pt.trace.json"), *logs.glob("projector_config.pbtxt")]) == 2
    assert list(Path("runs/a").iterdir()) == []
    for name in (
        "model.pt",
        "scripted.pt",
        "model.safetensors",
        "array.npy",
        "plot.png",
        "weights.h5",
    ):
        assert run.provenance.files[name].read_bytes() == Path(name).read_bytes()


def test_two_runs_at_once_keep_their_curves_apart():
    source = """
        from tensorboardX import SummaryWriter
        VALUE = 0
        writer = SummaryWriter("logs/run_a")
        open(".gate", "wr"[VALUE - 1]).close()  # until the other run has its writer too
        for step in range(200):
            writer.add_scalar("loss", VALUE, step)
    """
    script(source)
    os.mkfifo(".gate")
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda value: train("train.py", {"VALUE": value}), [1, 2]))
    assert [list(history(run).value) for run in runs] == [[1] * 200, [2] * 200]


def test_tensorboard_in_a_run_follows_the_move():
    source = """
        import json, time, urllib.request, tfruns_py
        from tensorboardX import SummaryWriter
        board = tfruns_py.tensorboard("logs/run_a")
        with SummaryWriter("logs/run_a") as writer:
            writer.add_scalar("loss", 1)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        while "loss" not in direct.open(board.url + "data/plugin/scalars/tags").read().decode():
            time.sleep(0.1)
    """
    assert train(script(source)).metrics == {"loss": 1}


def test_a_url_is_left_alone_and_recorded_and_logs_can_be_left_where_they_are():
    source = """
        import fsspec
        from torch.utils.tensorboard import SummaryWriter
        for folder in ("memory://bucket/logs", "memory://bucket/logs/val", "local"):
            SummaryWriter(folder).close()
        print(len(fsspec.filesystem("memory").find("/bucket")))
    """
    run = train(script(source))
    assert (run.output, run["prop_log_urls"]) == ("2\n", ["memory://bucket/logs"])
    assert events_outside_the_store() == []
    train("train.py", capture={"logs": False})
    assert len(events_outside_the_store()) == 1


def test_workers_belong_to_the_one_run():
    source = """
        import torch
        from torch.utils.tensorboard import SummaryWriter
        SCALE = 1
        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 1
            def __getitem__(self, _):
                SummaryWriter("logs/" + self.way).add_scalar(self.way, SCALE)
                torch.save(SCALE, self.way + ".pt")
                return SCALE
        if __name__ == "__main__":
            for way in ("fork", "spawn"):
                data = Data()
                data.way = way
                list(torch.utils.data.DataLoader(data, num_workers=1, multiprocessing_context=way))
    """
    run = train(script(source), {"SCALE": 3})
    assert (len(ls_runs()), run.metrics) == (1, {"fork": 3, "spawn": 3})
    assert list(run.provenance.files) == ["fork.pt", "spawn.pt"]


def test_four_torchrun_ranks_are_one_run_and_rank_0_counts():
    source = """
        import argparse, os
        from tensorboardX import SummaryWriter
        from tfruns_py import log_eval, log_metrics
        parser = argparse.ArgumentParser()
        parser.add_argument("--lr", type=float, default=0.1)
        rank = int(os.environ["RANK"])
        SummaryWriter("logs/a").add_scalar("loss", rank + parser.parse_args().lr)
        log_metrics({"step": rank, f"only_{rank}": 1})
        log_eval(acc=rank)
    """
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4"]
    on_loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    run = train([*torchrun, *on_loopback, script(source)], {"lr": 0.5})
    assert len(ls_runs()) == 1
    assert (run.flags, run.evaluation) == ({"lr": 0.5}, {"acc": 0})
    assert list(history(run, "loss, step").value) == [0.5, 0]
    assert len(run.metrics) == 6
