import itertools
import math
import statistics
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib import colors, pyplot
from PIL import Image

from tests.boards import curve
from tests.support import make_run, tfruns, wait_for
from tfruns_py import ColumnError, ExportError, QueryError, ls_runs, plot_runs, tensorboard
from tfruns_py.common import RunPaths
from tfruns_py.report.lines import line_style
from tfruns_py.rundir import Attempt, load_record, save_record
from tfruns_py.tracking import EventWriter


@pytest.fixture(autouse=True)
def closing_figures():
    yield
    pyplot.close("all")


def timed_run(points, flags=None, **record):
    """A point is a name, a step, a time and a value."""
    run = make_run(flags, **record)
    writer = EventWriter(run / "logs")
    for name, step, time, value in points:
        writer.write(name, value, step, 1_700_000_000 + time)
    writer.close()
    return run


def drawn(figure):
    return [line.get_xydata().T.tolist() for line in figure.axes[0].lines]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_means_and_bands_are_the_boards():
    curves = {0: [4, 2, 1], 1: [6, 5, 2], 2: [8, 2]}
    for seed, values in curves.items():
        make_run({"lr": 1, "seed": seed, "depth": 3}, {"loss": values})
        make_run({"lr": 2, "seed": seed, "depth": 3}, {"loss": [1, 1, 1]})
    make_run({"lr": 1, "seed": 9, "depth": 3}, {"loss": [99]}, status="failed")
    figure = plot_runs(ls_runs(), over="seed")
    [panel] = figure.axes
    assert (panel.get_xlabel(), panel.get_ylabel(), legend(figure)) == (
        "step",
        "loss",
        ["lr=1", "lr=2"],
    )
    assert figure.legends[0].get_title().get_text() == "mean ± std of 2 to 3 runs"
    assert drawn(figure)[0] == [[0, 1, 2], [6, 3, 1.5]]
    corners = panel.collections[0].get_paths()[0].vertices
    lower, upper = ([edge(corners[corners[:, 0] == x, 1]) for x in range(3)] for edge in (min, max))
    assert upper[1] == pytest.approx(3 + statistics.stdev([2, 5, 2]))
    with tensorboard(ls_runs(), average_over="seed") as board:
        assert wait_for(lambda: curve(board, "mean lr=1")) == drawn(figure)[0][1]
        assert curve(board, "mean lr=1", "~mean-sd/loss") == pytest.approx(lower)
        assert curve(board, "mean lr=1", "~mean+sd/loss") == pytest.approx(upper)


def test_the_legend_has_the_flags_that_differ_as_text_and_more_only_if_it_must():
    made = [make_run({"a": a, "b": 1}, {"loss": [2, 1], "final": [3]}) for a in ("$x^$", 2, 2)]
    made.append(make_run({"a": 2, "b": 1}, {"loss": [2, 1]}, name="_mine"))
    figure = plot_runs(made, to="curves.svg")
    assert legend(figure) == ["a=$x^$", *(f"a=2 {run.name[-4:]}" for run in made[1:3]), "a=2 _mine"]
    assert ([panel.get_ylabel() for panel in figure.axes], plot_runs(made[0]).legends) == (
        ["loss"],
        [],
    )


def test_every_finite_point_is_drawn_and_a_long_legend_fits(capsys):
    made = [make_run({"n": n}, {"loss": [9, math.nan, 8, math.inf, 7, n]}) for n in range(45)]
    figure = plot_runs(made)
    assert len({line.get_color() for line in figure.axes[0].lines}) == 45
    assert figure.axes[0].collections[0].get_offsets().tolist() == [[0, 9], [2, 8]]
    figure.draw_without_rendering()
    box = figure.legends[0].get_window_extent()
    assert (box.y0 >= 0, box.x0 >= 0, box.x1 <= figure.bbox.x1) == (True, True, True)
    assert box.y1 <= figure.axes[0].get_tightbbox().y0
    said = capsys.readouterr().err
    assert ("some will look alike" in said, "logged NaN" in said) == (True, True)


def test_lines_differ_for_readers_who_lack_a_kind_of_cone():
    """The matrices are from Machado, Oliveira and Fernandes (2009), for linear RGB."""
    protan = [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]]
    deutan = [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]]
    tritan = [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]]

    def seen(colour, cones):
        return (np.array(cones) @ np.array(colors.to_rgb(colour)) ** 2.2).clip(0, 1) ** (1 / 2.2)

    for (one, dashes), (other, others) in itertools.combinations(map(line_style, range(30)), 2):
        for cones in (protan, deutan, tritan) if dashes == others else ():
            assert np.linalg.norm(seen(one, cones) - seen(other, cones)) > 0.1


def test_smoothing_is_tensorboards_and_keeps_the_raw_curve_faintly():
    figure = plot_runs(make_run({}, {"loss": [4, 1, math.nan, 2]}), smooth=0.5, log=True)
    [panel] = figure.axes
    raw, smoothed = panel.lines
    assert list(smoothed.get_ydata()) == pytest.approx([4, 2, math.nan, 2], nan_ok=True)
    assert list(raw.get_ydata()) == pytest.approx([4, 1, math.nan, 2], nan_ok=True)
    assert (raw.get_alpha(), raw.get_color(), panel.get_yscale()) == (
        0.25,
        smoothed.get_color(),
        "log",
    )


def test_each_stage_has_its_own_mean_and_each_run_is_smoothed_by_itself():
    for seed in (0, 1):
        steps = [1, 3 + seed, 6, 1, 2]
        timed_run(
            [
                ("loss", s, t, v)
                for t, (s, v) in enumerate(zip(steps, [9, 9, 9, 1, 4], strict=True))
            ],
            {"seed": seed},
        )
    _, (x, y) = drawn(plot_runs(ls_runs(), over="seed", smooth=0.5))
    assert (x, y) == (
        [1, 3, 4, 6, 1, 1, 2],
        pytest.approx([9, 9, 9, 9, math.nan, 1, 3], nan_ok=True),
    )


def test_long_names_are_wrapped_to_the_width_of_a_page():
    name = "rewards_of_the_agent/mean_over_the_last_episodes"
    flags = [{f"per_device_train_batch_size_{n}": 1e-5 * k for n in range(6)} for k in (1, 2)]
    figure = plot_runs([make_run(own, {name: [1, 2]}) for own in flags])
    figure.draw_without_rendering()
    assert (figure.get_figwidth(), figure.legends[0].get_window_extent().x0 >= 0) == (6.8, True)
    assert figure.axes[0].get_ylabel() == name.replace("over_", "over_\n")


def test_another_curve_is_paired_by_step_or_else_by_time():
    points = []
    for epoch in range(3):
        points += [("tokens", n, n, 100 * n) for n in range(4 * epoch + 1, 4 * epoch + 5)]
        end = 4 * epoch + 4
        points += [("by_epoch", epoch, end + 0.01, epoch), ("by_batch", end, end + 0.02, epoch)]
    run = timed_run(points)
    assert drawn(plot_runs(run, "by_batch", x="tokens")) == [[[400, 800, 1200], [0, 1, 2]]]
    figure = plot_runs(run, "by_epoch", x="tokens")
    assert drawn(figure)[0][0] == pytest.approx([400, 800, 1200], abs=1.1)
    assert figure.axes[0].get_xlabel() == "tokens"

    afterwards = [("tokens", n, n, n) for n in range(12)] + [
        ("acc", n, 20 + n, n) for n in range(3)
    ]
    with pytest.raises(QueryError, match="No run has 'acc' and 'tokens' together"):
        plot_runs(timed_run(afterwards), "acc", x="tokens")


def test_time_leaves_out_the_pause_before_a_resume():
    run = timed_run([("loss", n, t, 1) for n, t in enumerate([0, 300, 9000, 9300])])
    paths, start = RunPaths(run), 1_700_000_000
    first = Attempt("killed", start - 5, start + 360)
    save_record(paths, replace(load_record(paths), began=start + 8940, earlier_attempts=[first]))
    figure = plot_runs(run, x="time")
    assert (drawn(figure)[0][0], figure.axes[0].get_xlabel()) == ([0, 5, 7, 12], "time (min)")


def test_the_command_saves_each_format_and_ranks_configurations_not_runs():
    for lr, ends in {1: [0.1, 0.9], 2: [0.4, 0.4], 3: [0.6, 0.6]}.items():
        for seed, end in enumerate(ends):
            make_run({"lr": lr, "seed": seed}, {"loss": [1, end]})
    words = ["--over", "seed", "--order", "loss", "--limit", "2", "--log-x"]
    assert tfruns("plot", "--to", "out/a.SVG", *words).returncode == 0
    assert "<!-- lr=1 -->" in (text := Path("out/a.SVG").read_text())
    assert ("std of 2 runs" in text, "lr=2" in text) == (True, False)
    figure = plot_runs(ls_runs(), to="a.png")
    assert Image.open("a.png").width == 300 * figure.get_figwidth()
    figure.savefig("a.pdf")
    assert (b"/FontFile2" in (pdf := Path("a.pdf").read_bytes()), b"/Type3" in pdf) == (True, False)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"names": "los"}, ColumnError, "No curve 'los'. The choices are 'loss', 'reward'"),
        ({"names": "min(loss)"}, ColumnError, r"No curve 'min.loss.'. The choices"),
        ({"x": "epoch"}, ColumnError, "The choices are 'step', 'time', 'loss', 'reward'"),
        ({"x": "loss", "over": "seed"}, QueryError, "'loss' goes down in run"),
        ({"over": "sed"}, ColumnError, "seed"),
        ({"smooth": 10}, QueryError, "from 0 to under 1"),
        ({"smooth": True}, QueryError, "from 0 to under 1"),
        ({"log": True}, QueryError, "'reward' has no value above 0"),
        ({"to": "a.jpeg"}, ExportError, ".pdf .svg .png"),
        ({"runs": "seed > 5"}, QueryError, "no runs to plot"),
    ],
)
def test_a_mistake_is_named_with_the_choices(options, error, message):
    run = make_run({"seed": 0}, {"loss": [2, 1], "reward": [-2, -1]})
    with pytest.raises(error, match=message):
        plot_runs(**{"runs": run, **options})
    assert pyplot.get_fignums() == []
