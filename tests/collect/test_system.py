import os
from types import SimpleNamespace

import pynvml
import pytest

from tests.boards import curve, label, shown
from tests.support import script, wait_for
from tfruns_py import history, log_metrics, ls_runs, start_run, tensorboard, train, view_run
from tfruns_py.collect.machine import Gpus, pause_after
from tfruns_py.common import RunPaths
from tfruns_py.rundir import system_folder

WORKER = """
    import glob, os, time
    held = bytearray(b"x") * 200_000_000
    pattern, ready = os.environ["TFRUNS_RUN_DIR"] + "/tfruns.d/system/*", time.time()
    while not any(os.path.getmtime(file) > ready + 0.5 for file in glob.glob(pattern)):
        pass
    print("epoch 1 loss 0.5")
"""


def test_a_workers_use_is_in_curves_that_make_no_column():
    script(WORKER, "worker.py")
    run = train(script("import subprocess, sys; subprocess.run([sys.executable, 'worker.py'])"))
    assert 0.2 < history(run, "system/memory").value.max() < 0.4
    assert 2 < history(run, "system/cpu").value.max() < 150
    assert (run.metrics, set(history(run).name)) == ({"loss": 0.5}, {"loss"})
    assert not [name for name in ls_runs() if "system" in name]
    assert "system/cpu" in view_run(run, to="page.html").html

    with start_run() as logged:
        print("epoch 1 acc 0.5")
        log_metrics(loss=0.25)
    with tensorboard([run, logged]) as board:
        wait_for(lambda: curve(board, label(run), "system/memory") and curve(board, label(run)))
        wait_for(lambda: curve(board, label(logged)) == [0.25])
        assert shown(board) == sorted([label(run), label(logged)])
        assert curve(board, label(logged), "acc") == []


def test_a_block_is_sampled_unless_that_is_switched_off():
    with start_run(capture={"system": False}) as off, start_run() as on:
        wait_for(system_folder(RunPaths(on.run_dir)).exists)
    assert len(history(on, "system/memory"))
    assert not system_folder(RunPaths(off.run_dir)).exists()


def test_a_month_takes_few_samples():
    seconds = count = 0
    while seconds < 30 * 86400:
        seconds, count = seconds + pause_after(seconds), count + 1
    assert count < 5000


@pytest.fixture
def cards(monkeypatch):
    """In place of NVML's library: each card's load or error, and its users' memory by pid."""
    cards = []

    def rates(card):
        if card.load is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return pynvml.c_nvmlUtilization_t(gpu=card.load)

    for name, function in {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": cards.__len__,
        "nvmlDeviceGetHandleByIndex": cards.__getitem__,
        "nvmlDeviceGetUtilizationRates": rates,
        "nvmlDeviceGetComputeRunningProcesses": lambda card: [
            SimpleNamespace(pid=pid, usedGpuMemory=used) for pid, used in card.users.items()
        ],
    }.items():
        monkeypatch.setattr(pynvml, name, function)
    return cards


def test_only_the_cards_that_the_run_is_on_have_curves(cards):
    cards += [
        SimpleNamespace(load=99, users={7: 9e9}),
        SimpleNamespace(load=80, users={7: 9e9, 1: 1e9, 2: 2e9}),
        SimpleNamespace(load=None, users={1: 4e9}),
        SimpleNamespace(load=10, users={2: None}),
    ]
    found = dict(Gpus().used_by({1, 2}))
    assert found == {"gpu0": 80, "gpu0_memory": 3, "gpu1_memory": 4, "gpu2": 10}


def test_the_real_library_finds_no_card_for_a_process_that_uses_none():
    assert list(Gpus().used_by({os.getpid()})) == []
