from tests.support import script
from tfruns_py import train


def test_framework_scalars_are_logged_as_their_numbers():
    source = """
        import keras, tensorflow as tf, torch
        from tfruns_py import log_eval, log_metrics, log_properties
        values = {
            "grad": torch.tensor(0.98, requires_grad=True),
            "bfloat": torch.tensor([0.5], dtype=torch.bfloat16),
            "double": torch.tensor(0.1 + 0.2, dtype=torch.float64),
            "constant": tf.constant(0.98),
            "variable": tf.Variable(3),
            "keras": keras.Variable(0.25),
        }
        log_metrics(values)
        log_eval(values)
        log_properties(shape=torch.zeros(2, 3).shape)
    """
    run = train(script(source))
    expected = {"grad": 0.98, "bfloat": 0.5, "double": 0.1 + 0.2}
    expected |= {"constant": 0.98, "variable": 3, "keras": 0.25}
    assert (run.metrics, run.evaluation) == (expected, expected)
    assert run["prop_shape"] == [2, 3]
