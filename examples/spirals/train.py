"""Learn to tell three spirals apart. The script uses no tracker: it only prints."""

import argparse

import numpy as np
from model import gradients, load_data, new_weights, score

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=0.2)
parser.add_argument("--hidden", type=int, default=32)
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--resume", help="a checkpoint to continue from")
args = parser.parse_args()

(x, y), validation, test = load_data("data/spirals.csv")
random = np.random.default_rng(args.seed)
weights, done = new_weights(args.hidden, random), 0
if args.resume:
    weights = dict(np.load(args.resume))
    done = int(weights.pop("epoch"))

for epoch in range(done + 1, args.epochs + 1):
    for batch in random.integers(len(x), size=(200, 16)):
        for name, gradient in gradients(weights, x[batch], y[batch]).items():
            weights[name] -= args.lr * gradient
    loss, _ = score(weights, x, y)
    val_loss, val_acc = score(weights, *validation)
    print(f"epoch {epoch}: loss {loss:.3f}, val_loss {val_loss:.3f}, val_acc {val_acc:.3f}")
    np.savez("last.npz", epoch=epoch, **weights)

print(f"test acc: {score(weights, *test)[1]:.3f}")
