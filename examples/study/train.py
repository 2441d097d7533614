"""Trains a small network on scikit-learn's digits, and saves it. It knows nothing of tfruns_py."""

import argparse
import pickle
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--epochs", type=int, default=10)
args = parser.parse_args()

images, labels = load_digits(return_X_y=True)
x, y, x_val, y_val = images[:1200] / 16, labels[:1200], images[1200:1500] / 16, labels[1200:1500]
model = MLPClassifier([64], learning_rate_init=args.lr, batch_size=64, random_state=0)
for epoch in range(args.epochs):
    model.partial_fit(x, y, classes=range(10))
    print(f"epoch {epoch} loss {model.loss_:.4f} val_acc {model.score(x_val, y_val):.4f}")
Path("model.pkl").write_bytes(pickle.dumps(model))
