"""A network with one hidden layer, and the data that it learns from."""

import numpy as np


def load_data(path):
    """Return the points and labels of the training, validation and test sets."""
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    parts = np.split(table, [300, 450])
    return [(part[:, :2], part[:, 2].astype(int)) for part in parts]


def new_weights(hidden, random):
    return {
        "w1": random.normal(0, 2, (2, hidden)),
        "b1": random.normal(0, 1, hidden),
        "w2": random.normal(0, 0.1, (hidden, 3)),
    }


def forward(weights, x):
    """Return the hidden layer's values, and the probability of each class."""
    hidden = np.tanh(x @ weights["w1"] + weights["b1"])
    odds = np.exp(hidden @ weights["w2"])
    return hidden, odds / odds.sum(axis=1, keepdims=True)


def gradients(weights, x, y):
    hidden, probabilities = forward(weights, x)
    error = (probabilities - np.eye(3)[y]) / len(y)
    back = error @ weights["w2"].T * (1 - hidden**2)
    return {"w1": x.T @ back, "b1": back.sum(axis=0), "w2": hidden.T @ error}


def score(weights, x, y):
    """Return the loss and the accuracy."""
    _, probabilities = forward(weights, x)
    loss = -np.log(probabilities[np.arange(len(y)), y]).mean()
    return loss, (probabilities.argmax(axis=1) == y).mean()
