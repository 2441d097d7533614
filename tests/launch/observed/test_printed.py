import random
import re
import shutil
import time
from pathlib import Path

import pytest

from tests.launch.observed.corpus import points_in, score
from tests.support import DATA, TFRUNS, script, tfruns, wait_for, write_events
from tfruns_py import (
    TfrunsError,
    history,
    latest_run,
    ls_runs,
    rerun,
    run_info,
    start_run,
    train,
    tune,
    view_run,
)
from tfruns_py.launch.observed.printed import LineReader

PRINTING = """
    for e, (a, b) in enumerate([(0.9, 0.8), (0.5, 0.6)], start=1):
        print(f"epoch {e}: train loss {a:.3f}, val loss {b:.3f}")
    print("Test accuracy: 0.98")
"""


def points(run, name):
    found = history(run, name)
    return list(zip(found.step, found.value, strict=True))


def test_printed_losses_are_curves_by_epoch_and_say_where_they_came_from():
    run = train(script(PRINTING))
    assert points(run, "train_loss") == [(1, 0.9), (2, 0.5)]
    assert points(run, "val_loss") == [(1, 0.8), (2, 0.6)]
    assert run.evaluation == {"accuracy": 0.98}
    assert list(ls_runs("min(val_loss) == 0.6").id) == [run.id]
    shown = tfruns("show").stdout
    assert "Metrics, from the output" in shown
    assert "Evaluation, from the output" in shown
    assert "Curves, from the output" in view_run(run, to="page.html").html


def test_sizes_times_versions_and_flags_give_nothing():
    source = """
        AUX_LOSS = 0.4
        print("loaded 50000 images in 3.2 s, torch 2.13")
        print(f"Overriding: aux_loss = {AUX_LOSS}")
    """
    run = train(script(source))
    assert (run.metrics, run.evaluation, run.provenance.was_printed) == ({}, {}, False)


def test_the_corpus_is_read_as_well_as_the_docs_say():
    styles, right, false, missed = score("styles.txt")
    assert styles >= 60
    assert right.total() / (right + false).total() >= 0.99
    assert not [title for title, _, _ in false if title.startswith("nothing")]
    assert right.total() / (right + missed).total() >= 0.9


def test_a_curve_that_is_logged_even_afterwards_puts_the_printed_ones_aside():
    run = train(script(f"{PRINTING}    import tfruns_py; tfruns_py.log_metrics(other=1)"))
    assert (run.metrics, run.evaluation, run.provenance.was_printed) == ({"other": 1}, {}, False)
    assert set(history(run).name) == {"other"}

    run = train(script(PRINTING))
    write_events(run.run_dir / "logs", [("late", 0, 2)])
    assert run_info(run.run_dir).metrics == {"late": 2}


@pytest.mark.parametrize("name", ["accuracy", "acc"])
def test_a_logged_result_wins_over_a_printed_one(name):
    run = train(script(f"{PRINTING}    import tfruns_py; tfruns_py.log_eval({name}=0.9751)"))
    assert run.evaluation == {name: 0.9751}
    assert run.metrics == {"train_loss": 0.5, "val_loss": 0.6}


def test_it_can_be_switched_off():
    assert train(script(PRINTING), capture={"output": False}).metrics == {}


def test_a_bar_gives_points_while_the_run_goes_on(spawn):
    script("""
        import os, time, tqdm
        bar = tqdm.tqdm(range(3), mininterval=0, leave=False)
        for step in bar:
            bar.set_postfix(loss=1 / 2 ** (step + 1))
            while step == 2 and not os.path.exists("go"):
                time.sleep(0.02)
    """)
    launcher = spawn(*TFRUNS, "train", "--quiet", "train.py")
    wait_for(lambda: list(ls_runs().get("metric_loss", [])) == [0.25])
    assert latest_run().status == "running"
    Path("go").touch()
    launcher.wait()
    assert points(latest_run(), "loss") == [(0, 0.5), (1, 0.25), (2, 0.125)]


def test_a_block_reads_its_output_too():
    with start_run() as run:
        print("step 5 loss 0.25")
        print("\x1b[32mval acc\x1b[0m 0.75", end="")
    assert run.metrics == {"loss": 0.25, "val_acc": 0.75}


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("loss 0.3\r\nloss 0.2\r\n", [None, None]),
        ("\repoch 1 loss 0.3\repoch 1 loss 0.2\repoch 2 loss 0.1", [1, 2]),
        ("epoch 1 step 5 loss 0.3\nepoch 1 step 9 loss 0.2\nepoch 2 step 5 loss 0.1", [5, 9, 14]),
        ("epoch 1 loss 0.3\nloss 0.9", [1]),
        ("Epoch: [0][0/9] Loss 0.3\nEpoch: [0][8/9] Loss 0.2\nEpoch: [1][0/9] Loss 0.1", [0, 8, 9]),
        (
            "Epoch 4/5\n9/9 ━━ 1s - loss: 0.3\nEpoch 5/5\n9/9 ━━ - loss: 0.2\n2/2 ━ loss: 0.9",
            [4, 5],
        ),
        ("Eval step [10/90] acc 0.5\nEval step [20/90] acc 0.6", [10, 20]),
        ("Train loss at step 100: 0.9", [100]),
    ],
)
def test_steps(text, steps):
    assert [step for _, _, step in points_in(text)] == steps


def test_losses_by_step_and_by_epoch_are_not_mixed():
    found = points_in("step 100 loss 0.3\nepoch 1 loss 0.4\nstep 200 loss 0.2")
    assert found == [("loss", 0.3, 100), ("epoch_loss", 0.4, 1), ("loss", 0.2, 200)]


def test_a_bar_that_validates_gives_one_point_unless_a_line_sums_it_up():
    bar = "".join(
        f"\rValidation:  50%|█ | {n}/2 [00:01<00:01, 2.0it/s{postfix}]"
        for n, postfix in enumerate(["", ", loss=0.9", ", loss=0.7"])
    )
    assert points_in(f"{bar}\n{bar}\n") == [("val_loss", 0.7, None)] * 2
    assert points_in(f"{bar}\nepoch 1 val loss 0.8") == [("val_loss", 0.8, 1)]


def test_an_evaluation_that_prints_its_batches_gives_its_last_running_mean():
    lines = "Test: [0/9] Acc 90.0 (90.0)\nTest: [9/9] Acc 50.0 (70.0)\n"
    assert points_in(lines * 2) == [("test_acc", 70, None)] * 2
    by_epoch = points_in("Val epoch 3 [1/9] loss 0.9\nVal epoch 3 [9/9] loss 0.7\nacc 0.5")
    assert by_epoch == [("val_loss", 0.7, 3), ("acc", 0.5, None)]


def test_a_list_of_settings_ends_where_the_metrics_begin():
    settings = "batch_size: 32\naux_loss: 0.4\n"
    assert points_in(f"{settings}accuracy: 0.9312") == [("accuracy", 0.9312, None)]
    assert [value for _, value, _ in points_in(f"{settings}loss: 0.5\nloss: 0.4")] == [0.4]


def test_a_number_that_arrives_in_pieces_is_read_whole():
    found = []
    reader = LineReader(lambda *point: found.append(point))
    for character in "loss 0.125\n":
        reader.read(character)
    assert found == [("loss", 0.125, None)]


def test_any_scrap_of_output_can_be_read():
    corpus, chance = (DATA / "output" / "styles.txt").read_text("utf-8"), random.Random(0)
    scraps = [*re.findall(r"\w+|.", corpus, re.S), *["9" * 400, "-", "\r", "\n[\n", "٣"] * 200]
    starts = chance.choices(range(len(scraps)), k=20_000)
    found = points_in("".join("".join(scraps[at : at + chance.randrange(9)]) for at in starts))
    assert len(found) > 50
    assert all(step is None or 0 <= step < 2**63 for _, _, step in found)


def test_a_fault_in_the_reader_leaves_the_run_whole(monkeypatch, capfd):
    monkeypatch.setattr(LineReader, "read", lambda *_: 1 / 0)
    assert train(script(PRINTING)).status == "completed"
    assert capfd.readouterr().err.count("Printed numbers are no longer read") == 1


def test_a_line_of_10_mb_does_not_stall_it():
    source = "print('loss 0.5 ' * 1_200_000); print('1' * 10**7); print('epoch 1 acc 0.75')"
    began = time.process_time()
    assert train(script(source), echo=False).metrics == {"acc": 0.75}
    assert time.process_time() - began < 10


def test_patterns_replace_the_guessing_and_a_rerun_keeps_them():
    script("print('loss 0.5'); print('@7 Q=1,200.5 R=n/a'); print('@9 q=3, R=1e-3')")
    run = train(metrics=[re.compile(r"@(?P<step>\d+) q=(?P<q>\S+) r=(?P<r>\S+)", re.I)])
    assert run.metrics == {"q": 3, "r": 0.001}
    assert points(run, "q") == [(7, 1200.5), (9, 3)]
    assert rerun(run).metrics == run.metrics


def test_patterns_reach_sweeps_and_the_command_line():
    script("import tfruns_py; print('got', tfruns_py.flags(x=1).x)")
    assert list(tune("train.py", {"x": [2]}, metrics=r"got (?P<y>\d)").metric_y) == [2]
    for words in (["train", "--flag", "x=3"], ["tune", "--grid", "x=3"]):
        shutil.rmtree("tfruns")
        tfruns(*words, "--metric", r"got (?P<y>\d)", "train.py")
        assert latest_run().metrics == {"y": 3}


@pytest.mark.parametrize("bad", ["(?P<loss>", r"loss (\S+)", r"(?P<step>\d+)", 3, b"(?P<a>.)"])
def test_a_bad_pattern_is_refused_before_the_run_starts(bad):
    with pytest.raises(TfrunsError, match=r"The metric .* (no regular expression|names no curve)"):
        train(script(""), metrics=[bad])
    assert not Path("tfruns").exists()
