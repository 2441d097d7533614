"""Real frameworks, killed in the middle of an epoch and resumed."""

import re
import subprocess

import pytest

from tests.support import script
from tfruns_py import history, resume_run, train

pytestmark = pytest.mark.usefixtures("no_tensorflow")

COMMON = """
    import glob, hashlib, os, signal, socket, torch
    from torch import nn
    torch.manual_seed(0)
    x = torch.randn(40, 4)
    batches = list(zip(x.split(8), x.sum(1, keepdim=True).split(8)))
    network = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))

    def die_at(step, flush):
        if step == 13 and os.path.exists("die"):
            flush(), os.remove("die"), os.kill(os.getpid(), signal.SIGKILL)

    def say_weights():
        weights = b"".join(p.detach().numpy().tobytes() for p in network.parameters())
        print("weights", hashlib.sha256(weights).hexdigest())
"""
PYTORCH = """
    from torch.utils.tensorboard import SummaryWriter
    optimizer, first = torch.optim.Adam(network.parameters(), 0.01), 0
    if os.path.exists("last.pt"):
        first, weights, moments = torch.load("last.pt")
        network.load_state_dict(weights), optimizer.load_state_dict(moments)
        socket.gethostname = lambda: "node2.cluster"  # which is in the name of the log folder
        print("resumed")
    writer = SummaryWriter()
    for epoch in range(first, 4):
        for step, (inputs, targets) in enumerate(batches, 5 * epoch):
            loss = nn.functional.mse_loss(network(inputs), targets)
            optimizer.zero_grad(), loss.backward(), optimizer.step()
            writer.add_scalar("loss", loss, step)
            die_at(step, writer.flush)
        torch.save((epoch + 1, network.state_dict(), optimizer.state_dict()), "last.pt")
    say_weights()
"""
LIGHTNING = """
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = network

        def training_step(self, batch):
            die_at(self.global_step, self.logger.experiment.flush)
            self.log("loss", loss := nn.functional.mse_loss(self.network(batch[0]), batch[1]))
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.01)

    last = max(glob.glob("lightning_logs/*/checkpoints/*"), key=os.path.getmtime, default=None)
    print("resumed" if last else "")
    trainer = lightning.Trainer(max_epochs=4, log_every_n_steps=1, enable_progress_bar=False)
    trainer.fit(Model(), torch.utils.data.DataLoader(batches, batch_size=None), ckpt_path=last)
    say_weights()
"""


@pytest.mark.parametrize("source", [PYTORCH, LIGHTNING], ids=["PyTorch", "Lightning"])
def test_the_weights_and_curves_are_those_of_a_run_that_was_never_killed(source):
    script(COMMON + source), script("", "die")
    first = train(check=False)
    assert (first.status, history(first, "loss").step.max() > 10) == ("killed", True)

    for folder in ("last.pt", "lightning_logs"):  # the whole run then leaves its own in their place
        subprocess.run(["rm", "-rf", folder], check=True)
    whole = train()
    run = resume_run(first)

    assert ("resumed" in run.output, "resumed" in whole.output) == (True, False)
    assert re.search(r"weights \w{64}", whole.output)[0] in run.output
    curves = [history(each)[["name", "step", "value"]].values.tolist() for each in (run, whole)]
    assert curves[0] == curves[1]
    assert list(history(run, "loss").step) == list(range(20))
