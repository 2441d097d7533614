import html
import io
import math
import re
import tarfile
from pathlib import Path

import pytest
from hypothesis import given, strategies as st
from PIL import Image

from tests.support import command, make_run, script, tfruns, wait_for_text
from tfruns_py import QueryError, compare_runs, tag_runs, train, view_run
from tfruns_py.report.charts import HEIGHT, WIDTH, charts, sparkline
from tfruns_py.report.lines import downsampled, finite as with_gaps
from tfruns_py.rundir.curves.points import Curve


def curve_of(values):
    curve = Curve()
    for step, value in enumerate(values):
        curve.add(step, 0, value)
    return curve


@pytest.mark.parametrize("in_git", [False, True])
def test_the_comparison_shows_what_changed_and_whether_it_helped(in_git):
    source = """
        from tfruns_py import flags, log_eval
        import helper
        F = flags(lr=1, epochs=3)
        log_eval(acc=helper.GAIN * F.lr, loss=F.lr, size=F.lr, same=1)
    """
    script(source), script("GAIN = 0.125", "helper.py")
    if in_git:
        command(
            "sh", "-c", "git init && git add . && git -c user.name=a -c user.email=a commit -m a"
        )
    train()
    script("GAIN = 0.25", "helper.py")
    train(flags={"lr": 2})
    lines = [" ".join(line.split()) for line in tfruns("compare").stdout.splitlines()]
    expected = ["lr 1 2", "eval_acc 0.125 0.5 +0.375 better", "eval_loss 1 2 +1 worse"]
    expected += ["eval_size 1 2 +1", "-GAIN = 0.125", "+GAIN = 0.25"]
    assert [line for line in lines if line in expected] == expected
    assert lines[-1].startswith("1 flag, 1 result, 1 source file")
    assert '<span class="added">+GAIN = 0.25</span>' in compare_runs(to="page.html").html


def test_a_final_result_is_never_replaced_by_a_curve_nor_a_fact_by_a_property():
    for n, (name, status) in enumerate([("acc", "completed"), ("accuracy", "failed")]):
        curves = {"eval_acc": [1 - n], "eval_loss": [n]}
        make_run({}, curves, {"acc": n, "top_" + name: n}, {"status": "fine"}, status=status)
    lines = [" ".join(line.split()) for line in tfruns("compare").stdout.splitlines()]
    assert [line for line in lines if "eval_" in line or "status" in line] == [
        "eval_acc 0 1 +1",
        "eval_loss 0 1 +1",
        "eval_top_acc 0 1 +1",
        "metric_eval_acc 1 0 -1",
        "status completed failed",
    ]


def test_eight_runs_fit_a_terminal_with_the_best_marked_and_each_edit_once():
    made = []
    for n in range(8):
        results = {"acc": 1 - abs(n - 5) / 7, "loss": n / 7, "error": (7 - n) / 7, "size": n}
        made.append(make_run({"data": f"/{'long/' * 20}{n}"}, evaluation=results))
        script(f"x = {min(n, 1) + (n == 7)}", made[-1] / "tfruns.d" / "source" / "train.py")
    labels, said = [run.name[-4:] for run in made], tfruns("compare", "--latest", "8").stdout
    assert max(map(len, said.splitlines())) <= 80
    starred = [line.split()[0] for line in said.splitlines() if "★ best" in line]
    assert (said.count("★"), set(starred)) == (3, {labels[0], labels[5], labels[7]})
    assert (said.count("+x = 1"), said.count("+x = 2")) == (1, 1)
    assert f"from {labels[0]} to {', '.join(labels[1:7])}\n" in said
    assert all(f"long/{n}\n" in said for n in range(8))


def test_one_run_is_no_comparison():
    make_run()
    with pytest.raises(QueryError, match="two runs or more"):
        compare_runs()


def test_terminal_escapes_show_as_text():
    hostile = "\x1b]0;owned\x07"
    make_run({"a": "plain"})
    tag_runs(make_run({"a": hostile, hostile: 1}, {hostile: [1]}), add=hostile, note=hostile)
    for words in (["compare"], ["show"], ["ls"], ["ls", "--by", "a"]):
        said = tfruns(*words).stdout
        assert ("\x07" in said, "\\x1b]0;owned" in said) == (False, True)


def test_a_page_opens_in_the_browser_or_inline(project, monkeypatch):
    make_run(name="a <b>")
    Path(script('#!/bin/sh\nprintf "$1" > opened', "browser")).chmod(0o755)
    monkeypatch.setenv("BROWSER", str(project / "browser"))
    tfruns("view")
    assert "a &lt;b&gt;" in Path(wait_for_text("opened").removeprefix("file://")).read_text()

    monkeypatch.setattr("sys.argv", ["ipykernel_launcher.py"])
    report = view_run()
    assert report.path is None
    inline = html.unescape(re.search('srcdoc="(.*)"', report._repr_html_(), re.S)[1])
    assert inline.replace('<base href="about:srcdoc">', "") == report.html


def test_a_million_points_and_100_mb_of_output_make_a_small_page_with_its_spike():
    run = make_run(curves={"loss": (9.0 if step == 654_321 else 1.0 for step in range(10**6))})
    (run / "tfruns.d" / "output.txt").write_text("first\n" + "<&>\n" * 25_000_000 + "last\n")
    for number in range(5):
        Image.effect_noise((1500, 1500), 99).save(run / f"{number}.png")
    page = view_run(run, to="page.html").html
    assert Path("page.html").stat().st_size < 5e6
    assert all(text in page for text in ("first\n", "last\n", "max 9", "data:image/webp"))
    heights = re.findall(r",([\d.]+)", re.search('<path d="(.*?)"', page)[1])
    assert min(map(float, heights)) < HEIGHT / 10


def test_nothing_is_read_through_a_link_or_unpacked_from_rs_archive(r_runs):
    secret = Path(script("hunter2", "secret.png")).absolute()
    run = sorted(r_runs.iterdir())[0]
    (run / "plot.png").symlink_to(secret)
    with tarfile.open(run / "tfruns.d" / "source.tar.gz", "w:gz") as archive:
        link = tarfile.TarInfo("source/link.R")
        link.type, link.linkname = tarfile.SYMTYPE, str(secret)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("../../out.R"), io.BytesIO())
    page = view_run(run, to="page.html").html
    assert ("hunter2" in page, "data:image" in page, list(Path().rglob("out.R"))) == (
        False,
        False,
        [],
    )


@given(st.lists(st.floats(), min_size=1, max_size=300), st.integers(8, 50))
def test_any_curve_keeps_its_extremes_and_stays_in_its_chart(values, most):
    finite = [value for value in values if math.isfinite(value)]
    kept = [values[n] for n in downsampled(with_gaps(values), most) if math.isfinite(values[n])]
    assert (min(kept, default=0), max(kept, default=0)) == (
        min(finite, default=0),
        max(finite, default=0),
    )
    [chart] = charts([{"a": curve_of(values)}])
    for x, y in re.findall(r"([^M, ]+),([^M, ]+)", chart.lines[0].path):
        assert (0 <= float(x) <= WIDTH, 0 <= float(y) <= HEIGHT) == (True, True)
    small = sparkline(curve_of(values))
    assert ("<path" in small) == (len(finite) > 1)
    assert all(0 <= float(y) <= 18 for y in re.findall(r',([^M" ]+)', small))


def test_a_comparison_in_the_terminal_has_the_names_that_tell_runs_apart():
    first, second = (make_run({"lr": lr}, name=name) for lr, name in ((1, "slow"), (2, "fast")))
    assert f"{first.name[-4:]} slow  {second.name[-4:]} fast" in tfruns("compare").stdout
    make_run({"lr": 3}, name="fast")
    assert "fast" not in tfruns("compare").stdout


def test_a_comparison_shows_the_arguments_if_no_flag_tells_the_runs_apart():
    for size in (4, 8):
        make_run({"lr": 1}, command=["python", "train.py", f"--size={size}"])
    assert re.search(r"arguments .*--size=4 .*--size=8", tfruns("compare").stdout)
    make_run({"lr": 2}, command=["python", "train.py", "--lr=2"])
    assert "arguments" not in tfruns("compare").stdout


def test_a_narrow_listing_has_short_flags_and_a_result_before_long_texts():
    for seed in range(2):
        folders = {f"dir{n}": f"/project/logs/train/runs/2026-01-01_00-00-0{seed}" for n in "abc"}
        make_run({**folders, "seed": seed}, {"val/acc": [seed]})
    assert {"seed", "val/acc"} <= set(tfruns("ls").stdout.splitlines()[0].split())


def test_show_has_the_flags_that_were_set_beside_the_command_but_no_secret():
    script("LR = 0.1\nAPI_KEY = 'none'")
    tfruns("train", "--flag", "LR=0.5", "--flag", "API_KEY=k3y-0123456789", "train.py")
    shown = tfruns("show").stdout
    assert re.search(r"train.py\n +with flags +LR=0.5 API_KEY=\*\*\*\n", shown), shown
