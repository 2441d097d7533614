"""Lines in, points out. Each sample is ours, in a shape that training scripts print."""

import json
import random
import re
from collections import defaultdict

import pytest

from tfruns_py.printed import Guesser, PatternReader, guesser


def curves(text, reader=None, pieces=None):
    reader, found = reader or Guesser(), defaultdict(list)
    points = [point for piece in pieces or [text] for point in reader.read(piece)]
    points += reader.finish()
    taken = reader.taken()
    for series, steps, value in (point for point in points if point.series in taken):
        found[taken[series].name].append((steps[taken[series].axis], value))
    return found


def bar(count, total, postfix="", title=""):
    times = "00:01<00:02, 9.50it/s" if count else "00:00<?, ?it/s"
    postfix = f", {postfix}" if postfix else ""
    return f"\r{title}{100 * count // total:3}%|██▍  | {count}/{total} [{times}{postfix}]"


def homemade(count, total, loss, took="468ms"):
    return f" [==>..]  Step: {took} | Loss: {loss} | Acc: 55.0% ({count * 9}/{count * 16})  {count}/{total} \r"  # noqa: E501


NAMES = {
    "epoch 3: train loss 0.42, val loss 0.31": {"train_loss": 0.42, "val_loss": 0.31},
    "val Loss: 0.24 Acc: 0.91": {"val_loss": 0.24, "val_acc": 0.91},
    "Epoch 2, Train Loss: 0.3, Accuracy: 0.9": {"train_loss": 0.3, "accuracy": 0.9},
    "[train] loss=0.4 acc=0.8": {"train_loss": 0.4, "train_acc": 0.8},
    "epoch 1 loss_train: 1.9 acc_val: 0.1 time: 0.04s": {"train_loss": 1.9, "val_acc": 0.1},
    "accuracy train: 0.72 test: 0.57": {"train_accuracy": 0.72, "eval_accuracy": 0.57},
    "Epoch: 001, Loss: 1.94, Val: 0.28": {"loss": 1.94, "val": 0.28},
    "Test accuracy: 0.98": {"eval_accuracy": 0.98},
    "test error: 0.905": {"eval_error": 0.905},
    "Final test F1: 0.88": {"eval_f1": 0.88},
    "Best val Acc: 0.94": {"best_val_acc": 0.94},
    "Best model at step 20:\n  acc: 0.9\n  test loss: 0.1": {
        "best_acc": 0.9,
        "best_test_loss": 0.1,
    },
    "Accuracy: 98.2%": {"accuracy": 98.2},
    "Accuracy: 9820/10000 (98%)": {"accuracy": 0.982},
    "Test results:\n  acc 0.5\n  loss 0.25": {"eval_acc": 0.5, "eval_loss": 0.25},
    "* Acc@1 72.1 top-5 91.1 mAP@0.5 0.61": {"acc_1": 72.1, "top5": 91.1, "map_0_5": 0.61},
    "[Epoch 0/3] [Batch 1/8] [D loss: 1.4] [G loss: 1.5]": {"d_loss": 1.4, "g_loss": 1.5},
    "step 3 loss: tensor(0.6931, grad_fn=<NllLossBackward0>)": {"loss": 0.6931},
    "step 3 return=[15.] ndcg: array([0.07])": {"return": 15, "ndcg": 0.07},
    "step 1,200 | ppl 1,021.5 | lr 3e-4": {"ppl": 1021.5, "lr": 0.0003},
    "{'iter': 5, 'avg_loss': 0.7, 'loss': 0.6}": {"avg_loss": 0.7, "loss": 0.6},
    "EPOCH[1/9] loss0.691-|": {"loss": 0.691},
    "[10]\ttrain-rmse:0.48\teval-rmse:0.49": {"train_rmse": 0.48, "eval_rmse": 0.49},
    "[2026-03-01 10:12:44,123][train][INFO] - epoch=3 acc=0.88": {"acc": 0.88},
    "I0301 10:12:44.12 1402 train.py:112] step 2 acc 0.87": {"acc": 0.87},
    "PSNR: 28.41 dB SSIM: 0.91": {"psnr": 28.41, "ssim": 0.91},
    "model: svm, accuracy: 0.9\nmodel: tree, accuracy: 0.8": {
        "svm_accuracy": 0.9,
        "tree_accuracy": 0.8,
    },
    "lr: 0.1\nbatch_size: 32\naccuracy: 0.9": {"accuracy": 0.9},
    "\rloss 0.912345\rloss 0.5": {"loss": 0.5},
}


@pytest.mark.parametrize("text", NAMES)
def test_names_and_values(text):
    assert {name: value for name, [(_, value)] in curves(text).items()} == NAMES[text]


NOTHING = [
    "loaded 50000 images in 3.2 s, torch 2.13",
    "loss computation: 0.12 s\naccuracy time: 1.31\nrouge_score 0.1.2",
    "process exited with return code 1\nHTTP Error 404",
    "Namespace(lr=0.01, cls_loss=2.0, target_acc=0.95)",
    "hyp: lr=0.01, momentum=0.9, weight_decay=0.1, warmup_epochs=3.0, box=0.05, iou_t=0.2, obj=1.0",
    "learning rate: 0.0003\nlambda_loss: 10.0\nscore_threshold: 0.05",
    "aux_loss: 0.4\ndice_loss_coef: 1.0\nlr: 0.0002\nmin_score: 0.05",
    '{\n  "hidden_size": 768,\n  "router_z_loss": 0.001\n}',
    '  File "train.py", line 12, in <module>\n    loss = 0.0 + criterion(out, y)',
    "Saving to ckpt/epoch=3-val_loss=0.41.ckpt\nResuming from epoch 4 with loss 0.412",
    "Validation loss decreased (0.412 --> 0.398).\nval loss 0.4 -> 0.3",
    "class 0: precision 0.91, recall 0.88\nclass 1: precision 0.71, recall 0.64",
    "Average Recall (AR) @[ IoU=0.50 | area=all ] = 0.311",
    "epoch 1 train/val loss 0.3/0.4\nepoch 1 acc: [0.2 0.3]",
    "top5_acc: 100%|████| 3/3",
    "".join(bar(n, 3, title="top5_acc: ") for n in range(4)),
    # Lines that come again, with nothing to say where they stand
    "Test accuracy: 0.91\nTest accuracy: 0.72\nTest accuracy: 0.55",
    "fold 1/3 accuracy 0.9\nfold 2/3 accuracy 0.8",
    "epoch 1\nacc 0.5\nacc 0.6\nepoch 2\nacc 0.7\nacc 0.8",
    "loss 0.5\nepoch 1 done\nloss 0.4\nepoch 2 done\nloss 0.3",
    # Loops that start again
    "epoch 1 loss 0.5\nepoch 2 loss 0.4\nepoch 1 loss 0.6\nepoch 2 loss 0.3",
    "step 1 loss 0.5\nstep 2 loss 0.4\nstep 1 loss 0.6",
    "epoch 1\nepoch 2\nTest acc 0.9\nepoch 1\nepoch 2\nepoch 3\nTest acc 0.8",
    "epoch 1 [1/2] loss 0.5\nepoch 1 [2/2] loss 0.4\nepoch 1 [1/2] loss 0.9",
    # An evaluation's batches are not its result
    "Test: [1/2] Acc 90.0 (90.0)\nTest: [2/2] Acc 50.0 (70.0)",
    "".join(bar(n, 2, f"loss=0.{n}", "Validation: ") for n in range(3)),
]


@pytest.mark.parametrize("text", NOTHING)
def test_what_is_not_sure_gives_nothing(text):
    assert curves(text) == {}


STEPS = {
    "Epoch 1 [0/100] loss 1.1\nEpoch 1 [50/100] loss 1.2\n"
    "Epoch 2 [0/100] loss 1.3\nEpoch 2 [50/100] loss 1.4": [0, 50, 100, 150],
    "epoch 1 | 5/15 batches | loss 6.1\nepoch 1 | 10/15 batches | loss 6.0": [5, 10],
    "Epoch: [0][ 8/9]\tLoss 0.3 (0.4)\nEpoch: [1][ 0/9]\tLoss 0.2 (0.2)": [8, 9],
    "[0/25][50/60]\tloss: 0.4\n[1/25][10/60]\tloss: 0.3": [50, 70],
    "[1,  2000] loss: 2.2\n[1,  4000] loss: 1.8\n[2,  2000] loss: 1.6": [2000, 4000, 6000],
    "epoch 1 step 0 loss 0.3\nepoch 1 step 1 loss 0.2\nepoch 2 step 0 loss 0.1": [0, 1, 2],
    "Epoch 1 step 90/300 loss 0.3\nEpoch 2 step 190/300 loss 0.2": [90, 190],
    "Epoch: 1, Steps: 227 | loss: 0.3\nEpoch: 2, Steps: 227 | loss: 0.2": [1, 2],
    "Epoch 1/2\nloss 0.3 [ 64/128]\nloss 0.2 [128/128]\nEpoch 2/2\nloss 0.1 [ 64/128]": [
        64,
        128,
        192,
    ],
    "Episode: 12, episode steps: 31, loss 1.5\nEpisode: 13, episode steps: 9, loss 1.5": [12, 13],
    "loss at step 100: 0.9\nloss at step 200: 0.8": [100, 200],
    "03/01 10:12:44 AM step 1 loss 0.3\n03/02 01:12:44 PM step 2 loss 0.2 (best)": [1, 2],
    "epoch 1 loss 0.3\nepoch 2 loss 0.2 val_loss 0.4\nepoch 3 loss 0.1": [1, 2, 3],
    "epoch 1 loss 0.3\nepoch 1 loss 0.3\nepoch 2 loss 0.3\nepoch 2 loss 0.3": [1, 2],
    "\repoch 1 loss 0.3\repoch 1 loss 0.2\repoch 2 loss 0.1": [1, 2],
    "Epoch 7\nStep: 468ms | loss: 0.3": [7],
    "Epoch 1\nloss 0.3\nBest epoch: 1\nEpoch 2\nloss 0.2\nBest epoch: 1\nEpoch 3\nloss 0.4": [
        1,
        2,
        3,
    ],
}


@pytest.mark.parametrize("text", STEPS)
def test_steps(text):
    assert [step for step, _ in curves(text)["loss"]] == STEPS[text]


def test_a_line_with_no_counter_is_at_the_epoch_before_it():
    text = "".join(f"Epoch {n} loss 0.9\nTest loss: 0.{9 - n}\n" for n in (1, 2, 3))
    assert curves(text)["eval_loss"] == [(1, 0.8), (2, 0.7), (3, 0.6)]


def test_two_bars_that_only_their_totals_tell_apart_give_nothing_and_a_pattern():
    text = "".join(
        f"\nEpoch: {epoch}\n"
        + "".join(homemade(n, 391, 1.2 - epoch / 10) for n in (1, 391))
        + "\n"
        + "".join(homemade(n, 100, 3.5, "1s26ms") for n in (1, 100))
        for epoch in (0, 1)
    )
    guesser = Guesser()
    assert curves(text, guesser) == {}
    assert list(guesser.not_taken()) == ["loss", "acc"]
    found = curves(text, PatternReader([guesser.not_taken()["loss"]]))
    assert [value for _, value in found["loss"]] == [1.2, 1.2 - 0.1]


def test_a_homemade_bar_counts_by_its_counter_and_not_by_its_times():
    text = "Epoch: 0\n" + homemade(1, 2, 0.9) + homemade(2, 2, 0.8, "1s26ms")
    text += "\nEpoch: 1\n" + homemade(1, 2, 0.7)
    assert curves(text)["loss"] == [(1, 0.9), (2, 0.8), (3, 0.7)]


def test_a_name_in_two_shapes_is_two_curves():
    text = "step 5 loss 0.3\nepoch 1 loss 0.4\nstep 9 loss 0.2\nepoch 2 loss 0.1"
    assert curves(text) == {"step_loss": [(5, 0.3), (9, 0.2)], "epoch_loss": [(1, 0.4), (2, 0.1)]}
    text = "epoch 1 | loss 0.3\nepoch 1 | ema | loss 0.4"
    assert curves(text) == {"epoch_loss": [(1, 0.3)], "ema_loss": [(1, 0.4)]}


@pytest.mark.parametrize("counter", ["step {}", "epoch {}", "epoch 1 [{}/2]", "epoch {}\n"])
def test_a_summary_at_the_end_stays_apart(counter):
    text = "".join(f"{counter.format(n)} loss 0.{n}\n" for n in (1, 2)) + json.dumps({"loss": 0.9})
    found = curves(text)
    assert [value for _, value in found.pop("final_loss")] == [0.9]
    assert found == {"loss": [(1, 0.1), (2, 0.2)]}


def test_a_bar_gives_no_point_before_its_first_step_and_keeps_a_value_that_repeats():
    states = [(0, 0.0), (1, 0.9), (1, 0.5), (2, 0.5), (3, 0.25), (3, 0.25)]
    once = "".join(bar(n, 3, f"loss={loss:.2f}") for n, loss in states) + "\n"
    assert curves(once) == {"loss": [(1, 0.5), (2, 0.5), (3, 0.25)]}
    assert [step for step, _ in curves(once * 2)["loss"]] == [1, 2, 3, 4, 5, 6]


def test_a_print_may_go_on_where_a_bar_stopped():
    text = bar(1, 2, "loss=0.5") + "step 1 val acc 0.75\n" + bar(1, 2, "loss=0.5")
    assert curves(text) == {"loss": [(1, 0.5)], "val_acc": [(1, 0.75)]}


def test_what_comes_once_before_training_is_no_result():
    assert curves("perceptual_loss: 0.125\nepoch 1 acc 0.5") == {"acc": [(1, 0.5)]}
    assert curves("aux_loss = 0.125", Guesser(lambda name: name == "aux_loss")) == {}


def test_a_later_attempt_gives_the_steps_that_one_long_run_would():
    def lines(epochs):
        return "".join(
            f"Epoch {e} [{n}/4] loss 0.{e}{n}\nEpoch {e} step {n} acc 0.{e}{n}\n"
            for e in epochs
            for n in (2, 4)
        )

    first, whole = Guesser(), curves(lines(range(4)))
    curves(lines(range(2)), first)
    later = Guesser(memory=json.loads(json.dumps(first.memory())))
    assert curves(lines([2, 3]), later) == {name: points[4:] for name, points in whole.items()}


@pytest.mark.parametrize(
    ("text", "name", "values"),
    [
        ("Test accuracy: 0.91\nTest accuracy: 0.72\n", "eval_accuracy", [0.91, 0.72]),
        ("round 1 | gap (sum) = 3.5 | 2s\nround 2 | gap (sum) = -1e-3\n", "gap_sum", [3.5, -0.001]),
        ("|  ep_rew_mean | 22.3 |\n|  ep_rew_mean   | 126.5 |\n", "ep_rew_mean", [22.3, 126.5]),
        ("MR at step 0: 32.5\nMR at step 25: 4.5\n", "mr", [32.5, 4.5]),
        ("{'ndcg': array([0.25])}\n{'ndcg': array([0.5])}\n", "ndcg", [0.25, 0.5]),
    ],
)
def test_what_is_not_taken_is_named_with_a_pattern_that_takes_it(text, name, values):
    guesser = Guesser()
    assert curves(text, guesser) == {}
    [(named, pattern)] = guesser.not_taken().items()
    assert named == name
    assert [value for _, value in curves(text, PatternReader([pattern]))[name]] == values


BATCH_LINES = [
    "Epoch {epoch} [{batch}/{total}] loss {value}\n",
    "\r{batch}/{total} [==>..] - 3ms/step - loss: {value}",
    "epoch {epoch} | iter {step} | loss = {value}\n",
    "Train Epoch: {epoch} Batch {batch} of {total}\tLoss: {value} ({value})\n",
    "\rEpoch {epoch}:  50%|█ | {batch}/{total} [00:01<00:01, 2.0it/s, loss={value}]",
]
EPOCH_LINES = [
    "Epoch {epoch} loss {value}\n",
    "val loss: {value}\n",
    "Test loss {value}\n",
    "====> Average loss: {value}\n",
    '{{"epoch": {epoch}, "loss": {value}}}\n',
]


@pytest.mark.parametrize("seed", range(20))
def test_each_curve_is_one_print_at_its_true_steps_however_the_text_arrives(seed):
    """Every value is printed once, so it shows which `print` and which step it is from."""
    chance, sources, text, found = random.Random(seed), {}, "", {}
    for _ in range(10):
        text, first, total = "", chance.randrange(2), chance.randrange(2, 6)
        by_batch, by_epoch = chance.choice(BATCH_LINES), chance.sample(EPOCH_LINES, 2)
        for fold in range(chance.choice([1, 1, 2])):
            for done in range(chance.randrange(2, 5)):
                text += f"Epoch {first + done}/9\n"
                steps = [(by_batch, n, done * total + n) for n in range(1, total + 1)]
                for line, batch, step in [*steps, *((f"\n{e}", 0, first + done) for e in by_epoch)]:
                    sources[value := len(sources) + 0.5] = fold, line, step
                    text += line.format(
                        epoch=first + done, batch=batch, total=total, step=step, value=value
                    )
        cuts = [0, *sorted(chance.choices(range(len(text)), k=30)), len(text)]
        pieces = [text[start:end] for start, end in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
        assert curves(text, pieces=pieces) == curves(text)
        for name, points in curves(text).items():
            assert len({sources[value][:2] for _, value in points}) == 1, text
            assert [step for step, _ in points] == [sources[v][2] for _, v in points], text
            found[name] = points
    assert found


def test_any_scrap_of_output_can_be_read():
    samples, chance = "\n".join([*NAMES, *NOTHING, *STEPS]), random.Random(0)
    scraps = [*re.findall(r"\w+|.", samples, re.S), *["9" * 400, "-", "\r", "\n[\n", "٣"] * 20]
    steps = []
    for _ in range(300):
        starts, guesser = chance.choices(range(len(scraps)), k=30), Guesser()
        text = "".join("".join(scraps[at : at + chance.randrange(12)]) for at in starts)
        steps += [step for points in curves(text, guesser).values() for step, _ in points]
        assert all(map(re.compile, guesser.not_taken().values()))
    assert len(steps) > 50
    assert all(0 <= step < 2**63 for step in steps)


@pytest.mark.parametrize("seed", range(10))
def test_a_flood_of_idle_lines_is_passed_over_and_changes_no_curve(seed, monkeypatch):
    chance = random.Random(seed)
    idle = ["read {n}.jpg in {x} s", "  {n} boxes, kl {x}", "no numbers", "f{d} {x}", "top-{d} {x}"]
    telling = ["epoch {e}", "step {n} loss {x}", "Validation:", "Best:", "  acc {x}", "x" * 3000]
    telling += ["\rstep {n} err {x}\r", '  File "a.py", line {n}']
    lines = []
    for n in range(1000, 4000):
        if n == 1000 or chance.random() < 0.1:
            usual = chance.choice(idle)
        line = chance.choice(telling) if chance.random() < 0.05 else usual
        digit = chance.choice([1, 5]) if n > 3900 else 7
        lines.append(line.format(n=n, e=n // 10, x=f"{chance.random():.3f}", d=digit))
    read, read_line = [], guesser.read_line
    monkeypatch.setattr(guesser, "read_line", lambda *line: read.append(line) or read_line(*line))
    quickly = curves(text := "\n".join(lines)), len(read)
    monkeypatch.setattr(guesser, "_OFTEN", 10**6)
    assert quickly[0] == curves(text) != {}
    assert quickly[1] < 0.9 * (len(read) - quickly[1])
