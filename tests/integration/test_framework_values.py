import io

import numpy as np
from PIL import Image

from tests.support import make_run, script
from tfruns_py import compare_runs, train
from tfruns_py.query import media_of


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


def test_framework_images_and_tables_are_logged_and_tensorboards_are_found():
    source = """
        import keras, numpy as np, polars, tensorflow as tf, torch
        from torch.utils.tensorboard import SummaryWriter
        from tfruns_py import log_image, log_table
        values = np.linspace(0, 1, 5, dtype="float32").reshape(1, 5, 1).repeat(3, 2).repeat(2, 0)
        first = torch.tensor(values).permute(2, 0, 1)
        log_image("grad", first.clone().requires_grad_()), log_image("bfloat", first.bfloat16())
        log_image("bytes", (first * 255).round().byte()), log_image("constant", tf.constant(values))
        log_image("half", tf.cast(values, tf.bfloat16)), log_image("keras", keras.Variable(values))
        with SummaryWriter() as writer:
            writer.add_image("pytorch", first * 0, 0), writer.add_image("pytorch", first, 1)
        with tf.summary.create_file_writer("logs/val").as_default():
            tf.summary.image("tensorflow", values[None], step=3)
        log_table("tensor", torch.eye(2)), log_table("polars", polars.DataFrame({"a": [1, None]}))
        log_table("columns", {"a": tf.constant([1, 2]), "b": torch.tensor([0.5, 1])})
    """
    run = train(script(source))
    images = media_of(run.run_dir).images
    assert sorted(images) == [
        *("bfloat", "bytes", "constant", "grad", "half", "keras", "pytorch", "val/tensorflow")
    ]
    for each in images.values():
        row = np.array(Image.open(io.BytesIO(each.content)))[0, :, 0]
        assert np.allclose(row, [0, 64, 128, 191, 255], atol=1), each.tag
    assert {name: table.fillna(0).values.tolist() for name, table in run.tables.items()} == {
        "tensor": [[1, 0], [0, 1]],
        "polars": [[1], [0]],
        "columns": [[1, 0.5], [2, 1]],
    }
    assert compare_runs([run, make_run()], to="a.html").html.count("<img") == len(images)
