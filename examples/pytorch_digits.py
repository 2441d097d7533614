"""An ordinary PyTorch script: argparse, a fixed log folder and a checkpoint."""

import argparse

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.tensorboard import SummaryWriter

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--hidden", type=int, default=128)
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
torch.manual_seed(args.seed)

images, labels = load_digits(return_X_y=True)
parts = train_test_split(images.astype("float32") / 16, labels, stratify=labels, random_state=1)
x, x_test, y, y_test = map(torch.tensor, parts)
batches = DataLoader(TensorDataset(x, y), batch_size=64, shuffle=True)

model = nn.Sequential(nn.Linear(64, args.hidden), nn.ReLU(), nn.Linear(args.hidden, 10))
optimizer = torch.optim.Adam(model.parameters(), args.lr)
writer = SummaryWriter("runs/digits")

for epoch in range(args.epochs):
    for inputs, targets in batches:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), targets)
        loss.backward()
        optimizer.step()
    accuracy = (model(x_test).argmax(dim=1) == y_test).float().mean().item()
    writer.add_scalar("train/loss", loss.item(), epoch)
    writer.add_scalar("eval/acc", accuracy, epoch)

torch.save(model.state_dict(), "model.pt")
print(f"Test accuracy {accuracy:.4f}")
