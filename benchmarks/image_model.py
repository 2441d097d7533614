"""A script for `benchmarks.scripts`: most of its time goes to imports, as on tiny data it does."""

# ruff: noqa: E402

import time

START = time.perf_counter()

import argparse
import copy
import csv
import logging
import os

import torch
import torch._dynamo
import torch.distributed.fsdp
import torch.onnx
import yaml
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset

CLASSES, SIDE = 4, 32

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--output", default="output")
for number in range(120):
    parser.add_argument(f"--option-{number}", type=float, default=number / 100)
args = parser.parse_args()
logging.basicConfig(level=logging.INFO, format="%(message)s")
torch.manual_seed(0)
torch.set_num_threads(1)


class Pictures(Dataset):
    def __init__(self, count: int) -> None:
        self.files = [f"data/{n % CLASSES}/{n}.png" for n in range(count)]
        for n, file in enumerate(self.files):
            if not os.path.exists(file):
                os.makedirs(os.path.dirname(file), exist_ok=True)
                Image.effect_noise((SIDE, SIDE), 20 * (n % CLASSES + 1)).save(file)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, n: int) -> tuple[torch.Tensor, int]:
        pixels = bytearray(Image.open(self.files[n]).convert("RGB").tobytes())
        return torch.frombuffer(pixels, dtype=torch.uint8).view(SIDE, SIDE, 3).movedim(2, 0), n % 4


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 1, 1), nn.BatchNorm2d(outputs), nn.ReLU())


layers = [block(3, 32), *(block(32, 32) for _ in range(7)), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
model = nn.Sequential(*layers, nn.Linear(32, CLASSES))
optimizer = torch.optim.SGD(model.parameters(), args.lr, momentum=0.9)
batches = DataLoader(Pictures(256), 16, shuffle=True, num_workers=2)
os.makedirs(args.output, exist_ok=True)
with open(os.path.join(args.output, "args.yaml"), "w") as file:
    yaml.safe_dump(vars(args), file)

for epoch in range(args.epochs):
    for number, (inputs, targets) in enumerate(batches):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs / 255), targets)
        loss.backward()
        optimizer.step()
        logging.info("Train: %d [%d/%d] Loss: %.4f", epoch, number, len(batches), loss.item())
    with open(os.path.join(args.output, "summary.csv"), "a") as file:
        csv.writer(file).writerow([epoch, loss.item()])
    state = {"model": copy.deepcopy(model).state_dict(), "optimizer": optimizer.state_dict()}
    torch.save(state, os.path.join(args.output, f"checkpoint-{epoch}.pt"))
print("took", time.perf_counter() - START)
