"""The ranks of a distributed job are one run, however they learn their ranks."""

import os
import sys

import pytest

from tests.support import points, script
from tfruns_py import ls_runs, train

pytestmark = pytest.mark.usefixtures("no_tensorflow")


@pytest.fixture(autouse=True)
def _on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def test_spawned_ranks_are_one_run_with_rank_0s_curves_and_the_failed_ranks_error():
    source = """
        import os, torch.distributed as dist, torch.multiprocessing as mp, tfruns_py, wandb
        from tensorboardX import SummaryWriter
        writer = SummaryWriter("logs")
        def work(rank):
            wandb.init(mode="disabled")
            store = f"file://{os.getcwd()}/store"
            dist.init_process_group("gloo", store, rank=rank, world_size=2)
            for turn in range(2):
                for step in range(2) if turn == rank else ():
                    writer.add_scalar("loss", rank + step, step), writer.flush()
                    wandb.log({"acc": rank + step + 0.5})
                    tfruns_py.log_eval(score=rank)
                dist.barrier()
            if rank:
                raise ValueError("bad batch")
        if __name__ == "__main__":
            mp.spawn(work, nprocs=2)
    """
    run = train(script(source), check=False)
    assert (len(ls_runs()), run["error_message"]) == (1, "ValueError: bad batch")
    assert (points(run, "loss"), points(run, "acc")) == ([(0, 0), (1, 1)], [(0, 0.5), (1, 1.5)])
    assert run.evaluation == {"score": 0}


def test_a_rank_is_known_from_its_group_alone():
    source = """
        import multiprocessing, os, torch.distributed as dist, tfruns_py
        def work(rank):
            store = f"file://{os.getcwd()}/store"
            dist.init_process_group("gloo", store, rank=rank, world_size=2)
            for turn in range(2):
                if turn == rank:
                    tfruns_py.log_metrics(loss=rank), tfruns_py.log_eval(score=rank)
                dist.barrier()
        for rank in range(2):
            multiprocessing.get_context("fork").Process(target=work, args=[rank]).start()
    """
    run = train(script(source))
    assert (points(run, "loss"), run.evaluation) == ([(0, 0)], {"score": 0})


def test_under_torchrun_the_error_is_that_of_the_rank_that_failed_first():
    source = """
        import os, signal, time
        signal.signal(signal.SIGTERM, lambda *_: 1 / 0)
        open("gate", "wr"[int(os.environ["RANK"])]).close()
        if os.environ["RANK"] == "1":
            raise ValueError("bad batch")
        time.sleep(200)
    """
    os.mkfifo("gate")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    on_loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    run = train([*torchrun, *on_loopback, script(source)], check=False)
    assert (len(ls_runs()), run["error_message"]) == (1, "ValueError: bad batch")
    assert "train.py" in run.traceback
