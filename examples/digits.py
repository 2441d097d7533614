"""A small neural network that reads scikit-learn's handwritten digits."""

from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from tfruns_py import flag, flags, log_eval, log_metrics

FLAGS = flags(
    lr=flag(0.01, help="Adam's step size"),
    hidden=flag(128, help="Units in the hidden layer"),
    epochs=30,
    seed=0,
)

images, labels = load_digits(return_X_y=True)
x, x_test, y, y_test = train_test_split(
    images / 16, labels, test_size=0.2, stratify=labels, random_state=1
)
x, x_val, y, y_val = train_test_split(x, y, test_size=0.1, stratify=y, random_state=1)

model = MLPClassifier(
    [FLAGS.hidden], learning_rate_init=FLAGS.lr, batch_size=64, random_state=FLAGS.seed
)
for epoch in range(FLAGS.epochs):
    model.partial_fit(x, y, classes=range(10))
    log_metrics(
        loss=model.loss_,
        val_loss=log_loss(y_val, model.predict_proba(x_val)),
        val_acc=model.score(x_val, y_val),
        step=epoch,
    )

accuracy = model.score(x_test, y_test)
log_eval(acc=accuracy)
print(f"lr {FLAGS.lr}, {FLAGS.hidden} hidden units: test accuracy {accuracy:.4f}")
