import os

from google_crc32c import value as crc32c
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from tests.boards import curve, label
from tests.support import board_data, make_run, points, script, wait_for, write_events
from tfruns_py import tensorboard, train
from tfruns_py.rundir import EventFolder
from tfruns_py.tracking import masked_crc


def append(path, *events):
    with path.open("ab") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())


def described(tag, step, plugin, **tensor):
    metadata = {"plugin_data": {"plugin_name": plugin}, "summary_description": f"About {tag}"}
    value = {"tag": tag, "metadata": metadata, "tensor": tensor}
    return Event(wall_time=1, step=step, summary={"value": [value]})


def test_charts_have_the_points_of_history_and_other_events_are_found_among_them():
    run = make_run(sizes=None)
    write_events(run / "logs", [("loss", step, 9) for step in range(6)])
    file = write_events(run / "logs", [("loss", step, 1) for step in range(3, 5)])
    append(file, *(described("acc", n, "scalars", dtype=1, float_val=[n]) for n in range(3000)))

    def say(step, text):
        append(file, described("said", step, "text", dtype=7, string_val=[text]))

    def said():
        found = board_data(board.url, "plugin/text/text", run=label(run), tag="said")
        return [each["text"] for each in found]

    say(0, b"first")
    say(1, b"replaced")
    with tensorboard(run) as board:
        assert wait_for(lambda: curve(board, label(run))) == [9, 9, 9, 1, 1]
        assert curve(board, label(run)) == [value for _, value in points(run, "loss")]
        many = curve(board, label(run), "acc")
        assert (len(many), many[0], many[-1], sorted(many)) == (1000, 0, 2999, many)
        tags = board_data(board.url, "plugin/scalars/tags")[label(run)]
        assert "About acc" in tags["acc"]["description"]
        say(1, b"api_key=hunter2hunter2")
        wait_for(lambda: said() == ["<p>first</p>", "<p>api_key=***</p>"])


def test_a_printed_result_that_was_also_logged_has_no_chart():
    source = """
        from tfruns_py import log_eval
        print("Epoch 1 loss 0.5\\nEpoch 2 loss 0.25\\nTest accuracy: 0.9")
        log_eval(accuracy=0.8)
    """
    run = train(script(source))
    with tensorboard(run) as board:
        tags = wait_for(lambda: board_data(board.url, "plugin/scalars/tags"))[label(run)]
        assert [tag for tag in tags if not tag.startswith("system")] == ["loss"]


def test_a_quiet_folder_goes_on_and_a_huge_or_half_written_event_is_not_lost():
    file = write_events("logs", [("loss", step, 1) for step in range(40)])
    os.utime(file, (0, 0))
    folder = EventFolder(file.parent, most_points=0)
    list(folder.catch_up([file]))

    graph = Event(graph_def=b"x" * 17 * 2**20).SerializeToString()
    size = len(graph).to_bytes(8, "little")
    frame = b"".join(p + masked_crc(crc32c(p)).to_bytes(4, "little") for p in (size, graph))
    for part, sizes in [(frame[:99], []), (frame[99:], [17 * 2**20])]:
        with file.open("ab") as end:
            end.write(part)
        assert [len(event.graph_def) for event in folder.catch_up([file])] == sizes
    append(file, Event(step=40, summary={"value": [{"tag": "loss", "simple_value": 2}]}))
    list(folder.catch_up([file]))
    assert list(folder.curves["loss"].values) == [1] * 40 + [2]
