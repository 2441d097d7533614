import ast
from pathlib import Path

import pytest

from tests.support import given_properties, plugins_in, python, script
from tfruns_py import history, latest_run, train

MODEL = """
    import keras, numpy
    keras.utils.set_random_seed(0)
    x, y = numpy.arange(40).reshape(20, 2) % 5, numpy.arange(20) % 2
    layers = [keras.layers.Embedding(5, 2), keras.layers.Flatten(), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.SGD(0.1), "mse", metrics=["accuracy"])
    fitting = dict(x=x, y=y, validation_data=(x, 1 - y), verbose=0)
"""


@pytest.fixture(params=["tensorflow", "torch", "torch alone"])
def backend(request, monkeypatch):
    if request.param == "torch alone":
        request.getfixturevalue("no_tensorflow")
    monkeypatch.setenv("KERAS_BACKEND", request.param.split()[0])
    return request.param


def test_fit_and_evaluate_are_recorded_with_or_without_the_callback(backend):
    source = f"""
    first = model.fit(**fitting, epochs=2).history
    result = model.evaluate(x, y, verbose=0, return_dict=True)
    board = keras.callbacks.TensorBoard(
        "logs/run_a", histogram_freq=1, profile_batch={int(backend == "tensorflow")}
    )
    second = model.fit(**fitting, epochs=3, batch_size=4, callbacks=[board]).history
    model.save("model.keras")
    model.save_weights("model.weights.h5")
    model.save("old.h5")
    with open("seen", "w") as file:
        print((board.log_dir, first["val_loss"] + second["val_loss"], result), file=file)
    """
    run = train(script(MODEL + source))
    log_dir, losses, result = ast.literal_eval(Path("seen").read_text())
    assert "tfruns:" not in run.output
    assert log_dir == "logs/run_a"
    curve = history(run, "val_loss")
    assert (list(curve.step), list(curve.value)) == ([0, 1, 2, 3, 4], pytest.approx(losses))
    assert run.evaluation == pytest.approx(result)
    names = {name for name in run.metrics if not name.endswith("_vs_iterations")}
    assert names == {"loss", "accuracy", "val_loss", "val_accuracy", "learning_rate"}

    facts = given_properties(run)
    assert "Embedding" in facts.pop("model")
    expected = {"optimizer": "SGD", "learning_rate": 0.1, "loss_function": "mse", "batch_size": 4}
    assert facts == {**expected, "epochs": 5, "epochs_completed": 5}
    assert list(Path("logs").rglob("*.*")) == []
    assert "histograms" in plugins_in(run.run_dir / "logs/run_a/train")
    assert bool(list(run.run_dir.glob("logs/run_a/**/*.xplane.pb"))) == (backend == "tensorflow")
    assert {"model.keras", "model.weights.h5", "old.h5"} <= run.provenance.files.keys()


def test_an_early_stop_shows_and_capture_can_be_switched_off(no_tensorflow):
    source = """
    stop = keras.callbacks.EarlyStopping("loss", mode="max")
    model.fit(**fitting, epochs=9, callbacks=stop)
    open("seen", "w").write(str(model.evaluate(x, y, verbose=0, return_dict=True)))
    """
    run = train(script(MODEL + source))
    assert (run["epochs"], run["epochs_completed"], run["batch_size"]) == (9, 2, 32)
    assert run.evaluation == pytest.approx(ast.literal_eval(Path("seen").read_text()))
    assert list(history(run, "val_loss").step) == [0, 1]
    run = train("train.py", capture={"keras": False})
    assert (run.metrics, given_properties(run)) == ({}, {})


def test_a_fit_that_is_taken_up_again_goes_on_from_its_backup(no_tensorflow):
    source = """
    import sys
    class Fail(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if failures and epoch == failures[0]:
                raise OSError(failures.pop(0))
    def attempt(*callbacks, **options):
        try:
            return model.fit(**fitting, epochs=5, callbacks=[*callbacks, Fail()], **options).history
        except OSError:
            return None
    model.fit(**fitting, epochs=int(sys.argv[1])) if int(sys.argv[1]) else model(x)
    failures = [3, 4] if int(sys.argv[1]) else [3]
    if int(sys.argv[1]):  # each retry goes back to a checkpoint before the failure
        fitting["validation_freq"] = 2
        found = attempt() or attempt(initial_epoch=2) or attempt(initial_epoch=2)
    else:
        backup = keras.callbacks.BackupAndRestore("backup")
        found = attempt(backup) or attempt(backup)
    print(found["loss"])
    """
    for before in (0, 2):
        run = train(script(MODEL + source), args=[str(before)])
        curve, last = history(run, "loss"), ast.literal_eval(run.output)
        assert list(curve.step) == list(range(before + 5))
        assert list(curve.value[-len(last) :]) == pytest.approx(last)
        assert run["loss"] == pytest.approx(last[-1])
        assert run["epochs"] == run["epochs_completed"] == before + 5
    assert list(history(run, "val_loss").step) == [0, 1, 3, 5]


def test_start_run_captures_frameworks_that_were_imported_before_it():
    source = """
    import tensorflow as tf, tfruns_py
    model.fit(**fitting)
    with tfruns_py.start_run():
        model.fit(**fitting, epochs=2)
        with tf.summary.create_file_writer("inside").as_default():
            tf.summary.scalar("extra", 1, step=0)
    model.fit(**fitting)
    tf.summary.create_file_writer("outside")
    """
    assert python(script(MODEL + source)).returncode == 0
    assert (list(history(latest_run(), "loss").step), latest_run()["extra"]) == ([0, 1], 1)
    assert [file.parent.name for file in Path().glob("*/*tfevents*")] == ["outside"]
