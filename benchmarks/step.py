"""What tracking adds to a training step: python benchmarks/step.py (needs PyTorch).

One process trains under plain Python, and one under `tfruns train`. They take turns at short
bursts of steps, so that whatever else slows the machine slows both.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PROCESSES, BURSTS = 10, 100
SCRIPT = """
import sys, time, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.tensorboard import SummaryWriter

torch.manual_seed(0)
torch.set_num_threads(1)
batches = DataLoader(TensorDataset(torch.rand(1280, 64), torch.randint(10, [1280])), 64, True)
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer, writer = torch.optim.Adam(model.parameters()), SummaryWriter("logs")
for _ in sys.stdin:
    start = time.perf_counter()
    for inputs, targets in batches:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), targets)
        loss.backward()
        optimizer.step()
        writer.add_scalar("loss", loss.item())
    print((time.perf_counter() - start) / len(batches), flush=True)
"""


def burst(process: subprocess.Popen[bytes]) -> float:
    process.stdin.write(b"\n")
    return float(process.stdout.readline())


def compare() -> list[tuple[float, float]]:
    """Seconds a step without us and with us, for each pair of bursts."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    tracking = [sys.executable, "-m", "tfruns_py", "train", "train.py"]
    with (
        subprocess.Popen([sys.executable, "train.py"], bufsize=0, **pipes) as plain,
        subprocess.Popen(tracking, bufsize=0, **pipes) as tracked,
    ):
        return [(burst(plain), burst(tracked)) for _ in range(BURSTS)]


def main() -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # cores differ
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("train.py").write_text(SCRIPT)
        rounds = [compare() for _ in range(PROCESSES)]
    step = statistics.median(plain for pairs in rounds for plain, _ in pairs)
    extra = [statistics.median(ours / plain - 1 for plain, ours in pairs) for pairs in rounds]
    print(f"A step takes {step * 1000:.2f} ms, and {statistics.median(extra):+.1%} under tfruns.")
    print(f"Over {PROCESSES} pairs of processes: {min(extra):+.1%} to {max(extra):+.1%}")


if __name__ == "__main__":
    main()
