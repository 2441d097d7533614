"""An ordinary Keras script: a few constants, `fit` and `evaluate`."""

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

EPOCHS = 30
FILTERS = 32
LEARNING_RATE = 0.01
SEED = 0

keras.utils.set_random_seed(SEED)
digits = load_digits()
images = digits.images[..., None] / 16
x, x_test, y, y_test = train_test_split(
    images, digits.target, stratify=digits.target, random_state=1
)

model = keras.Sequential(
    [
        keras.Input((8, 8, 1)),
        keras.layers.Conv2D(FILTERS, 3, activation="relu"),
        keras.layers.Conv2D(FILTERS, 3, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dropout(0.5),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
model.compile(
    keras.optimizers.Adam(LEARNING_RATE), "sparse_categorical_crossentropy", metrics=["accuracy"]
)
model.fit(x, y, batch_size=64, epochs=EPOCHS, validation_split=0.1, verbose=0)

loss, accuracy = model.evaluate(x_test, y_test, verbose=0)
model.save("model.keras")
print(f"Test accuracy {accuracy:.4f}")
