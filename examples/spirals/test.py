"""Test the checkpoint of train.py on points that have been shifted at random."""

import argparse

import numpy as np
from model import load_data, score

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--noise", type=float, default=0.1)
args = parser.parse_args()

_, _, (x, y) = load_data("data/spirals.csv")
shift = np.random.default_rng(0).normal(0, args.noise, x.shape)
print(f"test acc: {score(np.load('last.npz'), x + shift, y)[1]:.3f}")
