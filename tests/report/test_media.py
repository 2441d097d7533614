import base64
import html
import io
import re

import numpy as np
from PIL import Image

from tests.boards import curve, fetch, label
from tests.support import board_data, logging_to, make_run, wait_for
from tfruns_py import (
    compare_runs,
    log_image,
    log_metrics,
    log_table,
    run_info,
    start_run,
    tensorboard,
    view_run,
)
from tfruns_py.report.media import side_by_side

HOSTILE = "<script>a</script> | *b* [c](d)"


def grey(content):
    return Image.open(io.BytesIO(content)).convert("L").getpixel((0, 0))


def rows(*runs):
    """Each image is known by its shade of grey."""
    found = side_by_side(list(map(run_info, runs))).images
    return {
        name: [each and grey(base64.b64decode(each.url.partition(",")[2])) for each in row]
        for name, row in found.items()
    }


def save(run, name, shade):
    (run / name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (2, 2), shade).save(run / name)


def test_saved_images_line_up_whatever_their_paths_say_of_the_run():
    one, other = make_run({"model": "cnn"}), make_run({"model": "vit"})
    for run, model, stamp, epochs in [(one, "cnn", "10-00-00", 9), (other, "vit", "11-30-00", 12)]:
        save(run, f"outputs/2026-01-02/{stamp}/confusion_{model}.png", epochs)
        for epoch in range(epochs):
            save(run, f"samples/epoch_{epoch}.png", 100 + epoch)
        for name, shade in {"train/roc": 1, "val/roc": 2, "class_0": 3, "class_1": 4}.items():
            save(run, f"{name}.png", shade)
        for epoch in range(epochs - 7):
            save(run, f"loss{1 / (epoch + 2):.1f}_ep{epoch}.png", epoch)
    Image.fromarray(np.full((2, 2), 0.5, np.float32)).save(one / "depth.tiff")
    save(other, "attention.png", 50), (one / "broken.png").write_text("no image")
    assert rows(one, other) == {
        "confusion_*.png": [9, 12],
        "epoch_*.png": [108, 111],
        "train/roc.png": [1, 1],
        "val/roc.png": [2, 2],
        "class_0.png": [3, 3],
        "class_1.png": [4, 4],
        "loss*_ep*.png": [1, 4],
        "attention.png": [None, 50],
        "depth.tiff": [128, None],
    }


def test_large_images_are_scaled_to_fit_a_page():
    with logging_to(run := make_run()):
        for number in range(42):
            side = 500 if number < 3 else 2
            log_image(f"n{number}", np.random.default_rng(0).random((side, side, 3)))
    page = view_run(run, to="a.html").html
    assert (page.count("<img"), len(page) < 200_000, "room for 2 more" in page) == (40, True, True)


def test_what_a_run_and_its_evaluations_log_is_on_the_pages_and_the_board():
    with logging_to(run := make_run({}, {"loss": [1]})):
        log_image("sample", [[10]]), log_image("sample", [[20]])
        log_table("sample", [{"text": HOSTILE}])
    with start_run(into=run, prefix="ood"):
        log_image("sample", [[30]], step=7), log_table("errors", {"n": [123]}), log_metrics(gap=2)
    with start_run(into=run):
        log_image("sample", [[40]])
    other = make_run()
    assert rows(run, other) == {
        "sample": [20, None],
        "ood_sample": [30, None],
        "evaluation/sample": [40, None],
    }
    assert run_info(run).tables["ood_errors"].n.item() == 123
    for page in (view_run(run, to="a.html").html, compare_runs([run, other], to="b.html").html):
        assert (page.count("<img"), "<script>" in page, ">123<" in page) == (3, False, True)
        assert "&lt;script&gt;a&lt;/script&gt; | *b* [c](d)" in page

    def shades(name):
        found = board_data(board.url, "plugin/images/images", run=name, tag="sample")
        urls = (f"{board.url}data/plugin/images/individualImage?{i['query']}" for i in found)
        return [grey(fetch(url)[1]) for url in urls]

    with tensorboard(run) as board:
        wait_for(lambda: len(board_data(board.url, "plugin/images/tags")) == 3)
        assert (shades(label(run)), shades(f"{label(run)}/ood")) == ([10, 20], [30])
        [shown] = board_data(board.url, "plugin/text/text", run=label(run), tag="sample/table")
        assert [*map(html.unescape, re.findall("<td>([^<]*)</td>", shown["text"]))] == [HOSTILE]
        tags = board_data(board.url, "plugin/scalars/tags")
        assert (list(tags), curve(board, label(run), "ood_gap")) == ([label(run)], [2])
