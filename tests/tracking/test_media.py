import io
import math
import random
from collections import namedtuple
from pathlib import Path

import google_crc32c
import numpy as np
import pandas as pd
import pyarrow
import pytest
from matplotlib.figure import Figure
from PIL import Image

from tests.support import logging_to, make_run, plugins_in, script
from tfruns_py import log_image, log_table, resume_run, run_info, train
from tfruns_py.query import media_of
from tfruns_py.tracking import event_writer

RGB = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


@pytest.fixture
def run():
    with logging_to(run_dir := make_run()):
        yield run_dir


def pixels(run, name="a"):
    return np.array(Image.open(io.BytesIO(media_of(run).images[name].content)))


def test_a_long_records_checksum_is_right():
    rng = random.Random(0)
    for size in [*range(990, 1200), *(rng.randrange(10**6) for _ in range(10))]:
        assert event_writer._crc(data := rng.randbytes(size)) == google_crc32c.value(data)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (RGB, RGB),
        (RGB.transpose(2, 0, 1), RGB),
        (RGB[None] / 255, RGB),
        (RGB.astype(np.float32), RGB),
        (RGB.tolist(), RGB),
        (RGB[..., :1], RGB[..., 0]),
        (np.array([[0, 1, 5]]), [[0, 51, 255]]),
        (Image.fromarray(RGB), RGB),
        (Image.fromarray(RGB).convert("CMYK"), RGB),
        (Image.fromarray(np.array([[0, 4000]], np.uint16)), [[0, 255]]),
        (np.array([[True, False]]), [[255, 0]]),
        (np.array([[-1, 0, 3, math.nan, math.inf]]), [[0, 64, 255, 0, 255]]),
        ([[-1, 0, 3, math.nan, math.inf]], [[0, 64, 255, 0, 255]]),
        (
            np.arange(2, 5, dtype=np.uint8).repeat(2).reshape(3, 1, 1, 2),
            [[2, 2, 3, 3], [4, 4, 0, 0]],
        ),
    ],
)
def test_an_image_has_the_pixels_that_it_was_given_and_is_left_as_it_was(run, image, expected):
    before = np.array(image)
    log_image("a", image)
    assert pixels(run).tolist() == np.array(expected).tolist()
    np.testing.assert_array_equal(np.array(image), before)


def test_a_figure_or_a_file_is_taken_as_it_is_at_the_call(run):
    axes = Figure(facecolor="red").add_subplot()
    Image.fromarray(RGB).save("a.png")
    log_image("figure", axes.figure), log_image("axes", axes), log_image("a", Path("a.png"))
    Path("a.png").unlink()
    assert [pixels(run, name)[0, 0].tolist() for name in ("figure", "axes")] == [
        [255, 0, 0, 255]
    ] * 2
    assert (pixels(run) == RGB).all()
    assert "images" in plugins_in(run / "logs")


Row = namedtuple("Row", "n text")
FRAME = pd.DataFrame({"n": [1, 2**60], "text": ["é|", None]})


@pytest.mark.parametrize(
    "table",
    [
        FRAME,
        [{"n": np.int64(1), "text": "é|"}, {"n": 2**60}],
        {"n": np.array([1, 2**60]), "text": ("é|", None)},
        [Row(1, "é|"), Row(2**60, None)],
        pyarrow.table(FRAME),
    ],
)
def test_a_table_comes_back_as_a_frame(run, table):
    log_table("a", table)
    pd.testing.assert_frame_equal(run_info(run).tables["a"], FRAME)


@pytest.mark.parametrize(
    ("table", "columns", "rows"),
    [
        (pyarrow.table([[1], [2]], names=["a", "a"]), ["a", "a"], [[1, 2]]),
        (np.array([("2020-01-02", 1)], "M8[D], i4"), ["f0", "f1"], [["2020-01-02", 1]]),
        ({"cat": {"f1": 0.5}, "all": 1}, ["", "f1", "value"], [["cat", 0.5, 0], ["all", 0, 1]]),
        ({"db_password": "made up", "token": "it"}, ["db_password", "token"], [["***", "it"]]),
    ],
)
def test_other_layouts_keep_their_names_and_values(run, table, columns, rows):
    log_table("a", table)
    found = run_info(run).tables["a"]
    assert (list(found), found.fillna(0).values.tolist()) == (columns, rows)


def test_a_resume_drops_the_tables_that_it_went_back_on_and_a_logged_file_is_no_input():
    source = """
        import os, sys
        from tfruns_py import log_image, log_metrics, log_table
        steps = [4, 5] if os.path.exists("model.txt") and open("model.txt").read() else range(7)
        for step in steps:
            log_metrics(loss=1, step=step), log_table("a", [[len(steps)]], step)
        open("model.txt", "w").write("3"), log_image("b", "b.png"), sys.exit(len(steps) > 2)
    """
    Image.fromarray(RGB).save("b.png")
    run = resume_run(train(script(source), check=False))
    found = [run.tables.get(("a", step)) for step in (3, 4, 6)]
    assert [None if table is None else table[0].item() for table in found] == [7, 2, None]
    assert "b.png" not in [each.path for each in run.inputs]


def test_a_matrix_keeps_its_labels_and_each_step_can_be_had(run):
    labelled = pd.DataFrame(
        [[0.1 + 0.2, math.nan], [0, math.inf]], pd.Index([7, 3], name="true"), [7, 3]
    )
    (
        log_table("confusion", [[1, 2], [3, 4]]),
        log_table("confusion", labelled),
        log_table("none", []),
    )
    tables = run_info(run).tables
    pd.testing.assert_frame_equal(tables["confusion"], labelled, check_exact=True)
    assert (tables["confusion", 0].values.tolist(), tables["none"].empty) == (
        [[1, 2], [3, 4]],
        True,
    )
    with pytest.raises(KeyError, match="Did you mean 'confusion'"):
        tables["confusoin"]
    with pytest.raises(KeyError, match="at step 5"):
        tables["confusion", 5]


@pytest.mark.parametrize(
    ("call", "value", "why"),
    [
        (log_image, np.zeros((5, 6, 7)), "Its shape is (5, 6, 7)"),
        (log_image, np.zeros((0, 0)), "Its shape is (0, 0)"),
        (log_image, np.broadcast_to(0, (10**5, 10**5)), "more than 50,000,000 values"),
        (log_image, np.array([["a"]]), "not real numbers"),
        (log_image, [[1], [2, 3]], "not all of one length"),
        (log_image, None, "not NoneType"),
        (log_image, "missing.png", "No such file"),
        (log_image, __file__, "is not a PNG"),
        (log_table, [{"x": np.zeros((3, 224, 224))}] * 64, "more than 1,000,000 cells"),
        (log_table, "a,b", "not str"),
        (log_table, iter([[1]]), "not list_iterator"),
        (log_table, [[1], [2, 3]], "one length"),
        (log_table, {"a": [1], "b": [2, 3]}, "one length"),
        (log_table, np.broadcast_to(0, (10**5, 10**5)), "more than 1,000,000 cells"),
    ],
)
def test_a_bad_value_costs_one_warning(run, call, value, why, capsys):
    call("a", value), call("a", value), log_image("b", RGB)
    [warning] = capsys.readouterr().err.splitlines()
    assert (why in warning, list(media_of(run).images), run_info(run).problems) == (True, ["b"], [])


def test_no_library_is_loaded_a_worker_counts_on_and_printed_curves_still_count(monkeypatch):
    source = """
        import subprocess, sys
        from tfruns_py import log_image, log_table
        log_image("a", [[0, 1]]), log_table("a", [{"token": "the", "who": sys.argv[1:] or "me"}])
        assert not {"numpy", "PIL", "pandas", "google"} & {*sys.modules}
        if not sys.argv[1:]:
            print("epoch 1 loss 0.5\\nepoch 2 loss 0.25", flush=True)
            subprocess.run([sys.executable, "-c", open(__file__).read(), "k3j4h5g6f7d8s9a0"])
    """
    monkeypatch.setenv("MY_API_KEY", "k3j4h5g6f7d8s9a0")
    run = train(script(source))
    assert (run.metrics, media_of(run.run_dir).images["a"].step) == ({"loss": 0.25}, 1)
    assert (run.tables["a", 0].values.tolist(), run.tables["a"].who.item()) == (
        [["the", "me"]],
        ["***"],
    )
    assert not any(b"k3j4h5" in file.read_bytes() for file in run.run_dir.rglob("*tfevents*"))
    log_image("outside", None), log_table("outside", None)
