import re
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.support import TFRUNS, script, tfruns, wait_for, write_events
from tfruns_py import (
    TfrunsError,
    history,
    latest_run,
    ls_runs,
    rerun,
    resume_run,
    run_info,
    start_run,
    train,
    tune,
    view_run,
)
from tfruns_py.printed import Guesser

PRINTING = """
    for e, (a, b) in enumerate([(0.9, 0.8), (0.5, 0.6)], start=1):
        print(f"epoch {e}: train loss {a:.3f}, val loss {b:.3f}")
    print("Test accuracy: 0.98")
"""


def points(run, name):
    found = history(run, name)
    return list(zip(found.step, found.value, strict=True))


def printed_files(run):
    return list(run.run_dir.glob("tfruns.d/printed/*tfevents*"))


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
    assert set(history(run).name) == set(run.metrics)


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
    assert points(latest_run(), "loss") == [(1, 0.25), (2, 0.125), (3, 0.125)]


def test_a_block_reads_its_output_too():
    with start_run() as run:
        print("step 5 loss 0.25")
        print("\x1b[32mval acc\x1b[0m 0.75", end="")
    assert run.metrics == {"loss": 0.25, "val_acc": 0.75}


def test_a_live_curve_is_renamed_or_withdrawn_when_a_later_line_calls_for_it(spawn):
    script("""
        import sys
        for line in sys.stdin:
            print(line, end="", flush=True)
    """)
    launcher = spawn(*TFRUNS, "train", "--quiet", "train.py", stdin=subprocess.PIPE, bufsize=0)

    def after(text, expected):
        launcher.stdin.write(text.encode())
        wait_for(lambda: len(ls_runs()) and latest_run().metrics == expected)
        assert set(history(latest_run()).name) == set(expected)

    after("step 5 loss 0.5\nTest acc 0.91\n", {"loss": 0.5, "eval_acc": 0.91})
    first, began = printed_files(latest_run()), history(latest_run(), "loss").time[0]
    kept = first[0].read_bytes()
    after("epoch 1 loss 0.4\nTest acc 0.72\n", {"step_loss": 0.5, "epoch_loss": 0.4})
    after("step 9 loss 0.3\n", {"step_loss": 0.3, "epoch_loss": 0.4})
    launcher.stdin.close()
    launcher.wait()
    assert (run := latest_run()).problems == []
    assert len(printed_files(run)) == 1
    assert history(run, "step_loss").time[0] == began
    first[0].write_bytes(kept)  # as in a copy that was made meanwhile
    assert run_info(run.run_dir).metrics == run.metrics
    assert points(run, "step_loss") == [(5, 0.5), (9, 0.3)]


def test_a_resumed_run_counts_its_batches_on():
    source = """
        import os
        done = os.path.getsize("done") if os.path.exists("done") else 0
        for epoch in (done, done + 1):
            print(f"Epoch {epoch} [5/10] loss 0.5\\nEpoch {epoch} [10/10] loss 0.25")
            open("done", "a").write("x")
    """
    run = resume_run(train(script(source)))
    assert [step for step, _ in points(run, "loss")] == list(range(5, 45, 5))


def test_the_last_line_gives_a_pattern_for_what_was_not_taken():
    script("for acc in (0.91, 0.72, 0.55): print('Test accuracy:', acc)")
    last = tfruns("train", "train.py").stderr.splitlines()[-1]
    assert (latest_run().metrics, latest_run().evaluation) == ({}, {})
    assert "Printed, but not taken: 'eval_accuracy'." in last
    tfruns("train", *shlex.split(last[last.index("--metric") :]), "train.py")
    assert points(latest_run(), "eval_accuracy") == [(0, 0.91), (1, 0.72), (2, 0.55)]


def test_a_bar_that_backs_up_to_print_its_counter_has_that_step():
    source = r"""
        for n in (1, 2):
            print(f" [=>.] Step: 468ms | Loss: 0.{n}" + " " * 9 + "\b" * 30 + f" {n}/2 ", end="\r")
    """
    assert points(train(script(source)), "loss") == [(1, 0.1), (2, 0.2)]


def test_a_fault_in_the_reader_leaves_the_run_whole(monkeypatch, capfd):
    monkeypatch.setattr(Guesser, "read", lambda *_: 1 / 0)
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
    with pytest.raises(TfrunsError, match=r"The metric .* (an invalid pattern|names no curve)"):
        train(script(""), metrics=[bad])
    assert not Path("tfruns").exists()
