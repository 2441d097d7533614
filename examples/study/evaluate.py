"""Scores the saved network on the digits that training has not seen."""

import pickle
from pathlib import Path

from sklearn.datasets import load_digits

images, labels = load_digits(return_X_y=True)
model = pickle.loads(Path("model.pkl").read_bytes())
print(f"Test accuracy: {model.score(images[1500:] / 16, labels[1500:]):.4f}")
