import sys

from tests.support import script
from tfruns_py import history, ls_runs, train


def test_framework_scalars_are_logged_as_their_numbers():
    source = """
        import keras, tensorflow as tf, torch
        from tfruns_py import log_eval, log_metrics, log_properties
        values = {
            "grad": torch.tensor(0.98, requires_grad=True),
            "bfloat": torch.tensor([0.5], dtype=torch.bfloat16),
            "double": torch.tensor(0.1 + 0.2, dtype=torch.float64),
            "constant": tf.constant(0.98),
            "variable": tf.Variable(3),
            "keras": keras.Variable(0.25),
        }
        log_metrics(values)
        log_eval(values)
        log_properties(shape=torch.zeros(2, 3).shape)
    """
    run = train(script(source))
    expected = {"grad": 0.98, "bfloat": 0.5, "double": 0.1 + 0.2}
    expected |= {"constant": 0.98, "variable": 3, "keras": 0.25}
    assert (run.metrics, run.evaluation) == (expected, expected)
    assert run["prop_shape"] == [2, 3]


def test_four_torchrun_ranks_are_one_run_and_rank_0_counts():
    source = """
        import os
        from tfruns_py import flags, log_eval, log_metrics
        rank = int(os.environ["RANK"])
        log_metrics({"loss": rank + flags(lr=0.1).lr, f"only_{rank}": 1})
        log_eval(acc=rank)
    """
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4"]
    on_loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    run = train([*torchrun, *on_loopback, script(source)], {"lr": 0.5})
    assert len(ls_runs()) == 1
    assert (run.flags, run.evaluation) == ({"lr": 0.5}, {"acc": 0})
    assert list(history(run, "loss").value) == [0.5]
    assert len(run.metrics) == 5
