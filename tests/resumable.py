"""Scripts that save a checkpoint and go on from it, and a way to kill all of a run at once."""

import os
import signal

import psutil

from tests.support import TFRUNS, is_gone, wait_for
from tfruns_py import latest_run

#: Its weight is the sum of `lr` over the epochs, so a wrong or a missing checkpoint shows.
TRAINER = """
    import argparse, glob, json, os, signal, time
    from tfruns_py import log_eval, log_metrics

    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=time.time_ns())
    args = parser.parse_args()
    args.lr *= 2

    os.makedirs("ckpt", exist_ok=True)
    saved = sorted(glob.glob("ckpt/*.json"), key=os.path.getmtime)
    state = json.load(open(saved[-1])) if saved else {"epoch": 0, "weight": 0}
    print("from epoch", state["epoch"], flush=True)
    for epoch in range(state["epoch"], args.epochs):
        state = {"epoch": epoch + 1, "weight": state["weight"] + args.lr}
        log_metrics(weight=state["weight"], step=epoch)
        if os.environ.get("DIE") == str(epoch):
            os.kill(os.getpid(), signal.SIGKILL)
        if os.environ.get("HANG") == str(epoch):
            print("hanging", flush=True)
            time.sleep(200)
        with open("draft", "w") as draft:
            json.dump(state, draft)
        while os.path.getmtime("draft") in map(os.path.getmtime, glob.glob("ckpt/*")):
            os.utime("draft")  # until the clock has moved on
        os.replace("draft", f"ckpt/{epoch}.json")
        if os.path.exists(f"ckpt/{epoch - 2}.json"):
            os.remove(f"ckpt/{epoch - 2}.json")
    log_eval(weight=state["weight"])
"""
TESTER = """
    import glob, json, os, sys
    from tfruns_py import log_eval, log_metrics, log_properties

    weight = json.load(open(max(glob.glob("ckpt/*.json"), key=os.path.getmtime)))["weight"]
    log_eval(tested=weight + len(sys.argv[1:]), also=1)
    log_metrics(weight=-1, noise=0.5), log_metrics(noise=0.25), log_properties(split="test")
    open("predictions.txt", "w").write(str(weight + len(sys.argv[1:])))
    sys.exit(os.environ.get("FAIL"))
"""


def hanging(spawn, *words, epoch=3):
    """Start a command, and return its launcher once the script hangs before that checkpoint."""
    launcher = spawn(*TFRUNS, *words, env={**os.environ, "HANG": str(epoch)}, stdout=-1)
    assert b"hanging\n" in iter(launcher.stdout.readline, b"")
    return launcher


def cut_power(launcher):
    """Kill a launcher with its script and its watchdog, so that nothing saves the run's files."""
    family = psutil.Process(launcher.pid).children(recursive=True)
    os.killpg(launcher.pid, signal.SIGKILL)
    launcher.wait()
    wait_for(lambda: all(is_gone(process.pid) for process in family))
    return latest_run()


def checkpoints(folder):
    return sorted(os.listdir(folder / "ckpt"))
