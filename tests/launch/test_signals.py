import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import TFRUNS, is_gone, script, wait_for, wait_for_text
from tfruns_py import latest_run, ls_runs

WAITING = """
    import os, pathlib, signal, sys, time
    from tfruns_py import log_metrics
    {setup}
    log_metrics(loss=1)
    pathlib.Path("pid").write_text(str(os.getpid()))
    while not os.path.exists("finish"):
        time.sleep(0.01)
"""


@pytest.fixture
def training(spawn):
    def start(setup="", launcher=(*TFRUNS, "train")):
        script(WAITING.format(setup=setup))
        return spawn(*launcher), int(wait_for_text("pid"))

    yield start
    Path("finish").touch()


@pytest.mark.parametrize("target", ["launcher", "script", "group"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_gives_a_true_status_and_leaves_no_process(training, target, number):
    launcher, pid = training()
    family = psutil.Process(launcher.pid).children(recursive=True)
    assert (latest_run().status, latest_run().metrics) == ("running", {"loss": 1})
    os.kill({"launcher": launcher.pid, "script": pid, "group": -launcher.pid}[target], number)
    assert launcher.wait() in (-number, 128 + number)
    wait_for(lambda: all(is_gone(process.pid) for process in family))
    run = latest_run()
    assert run.status == ("killed" if number == signal.SIGKILL else "interrupted")
    assert (run.metrics, bool(run["error_message"]), bool(run["end"])) == ({"loss": 1}, True, True)


@pytest.mark.parametrize("sign", [1, -1], ids=["launcher", "group"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1])
def test_the_script_gets_a_signal_exactly_once_and_may_go_on(training, sign, number):
    launcher, _ = training(
        f"signal.signal({number:d}, lambda *_: print('got it'));"
        "signal.signal(signal.SIGUSR2, lambda *_: open('finish', 'w'))"
    )
    os.kill(sign * launcher.pid, number)
    wait_for(lambda: latest_run().output)
    launcher.send_signal(signal.SIGUSR2)  # relayed after any second copy of the first would be
    assert launcher.wait() == 0
    assert (latest_run().status, latest_run().output) == ("completed", "got it\n")


def test_a_script_that_exits_politely_on_sigterm_was_still_interrupted(training):
    launcher, _ = training("signal.signal(15, lambda *_: sys.exit(0))")
    launcher.terminate()
    assert (launcher.wait(), latest_run().status) == (0, "interrupted")


def test_a_sigterm_that_reaches_the_launcher_after_the_script_lets_it_record_the_end(training):
    late = """if True:
        import os, tfruns_py
        from tfruns_py.launch import execute
        gather = execute.gather
        execute.gather = lambda *args: os.kill(os.getpid(), 15) or gather(*args)
        tfruns_py.train(check=False)
    """
    launcher, pid = training(launcher=(sys.executable, "-c", late))
    os.kill(pid, signal.SIGTERM)
    assert launcher.wait() == -signal.SIGTERM
    assert (latest_run().status, list(latest_run().provenance.files)) == ("interrupted", ["pid"])


def test_a_signal_that_lands_in_another_thread_of_the_launcher_reaches_the_script(training):
    aside = """if True:
        import pathlib, signal, threading, tfruns_py
        def signal_this_thread():
            pathlib.Path("now").read_text()
            signal.raise_signal(signal.SIGTERM)
        threading.Thread(target=signal_this_thread).start()
        tfruns_py.train(check=False)
    """
    os.mkfifo("now")
    launcher, _ = training(launcher=(sys.executable, "-c", aside))
    wait_for(lambda: list(Path("tfruns").glob("2*/tfruns.d/heartbeat")))  # so it only waits by now
    Path("now").write_text("")
    assert (launcher.wait(30), latest_run().status) == (-signal.SIGTERM, "interrupted")


def test_a_script_outlives_its_launcher_only_to_save_itself(training):
    launcher, pid = training("signal.signal(15, lambda *_: print('saving') or open('model', 'w'))")
    launcher.kill()
    launcher.wait()
    wait_for(lambda: latest_run().output == "saving\n")
    assert latest_run().status == "running"
    Path("finish").touch()
    wait_for(lambda: is_gone(pid))
    assert latest_run().status == "killed"
    wait_for(lambda: "model" in latest_run().provenance.files)


def test_a_launcher_that_dies_as_it_starts_the_script_leaves_the_run_to_its_watchdog(spawn):
    dies = """if True:
        import os, signal, time, tfruns_py
        from tfruns_py.launch.process.watchdog import Watchdog
        def watch(watchdog, script):
            while not os.path.exists("began"):
                time.sleep(0.02)
            print(watchdog.pid, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        Watchdog.watch = watch
        tfruns_py.train(echo=False)
    """
    source = """
        import signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(open("saved", "w").close()))
        open("began", "w").close()
        time.sleep(200)
    """
    script(source), ls_runs()  # so that the next query is quick
    launcher = spawn(sys.executable, "-c", dies, stdout=subprocess.PIPE)
    watchdog = int(launcher.stdout.readline())
    wait_for(lambda: latest_run().status == "killed" and is_gone(watchdog))
    assert list(latest_run().provenance.files) == ["began", "saved"]


def test_ctrl_c_also_stops_the_callers_loop(training):
    loop = "import tfruns_py\nfor _ in range(3): tfruns_py.train(check=False)"
    launcher, _ = training(launcher=(sys.executable, "-c", loop))
    os.killpg(launcher.pid, signal.SIGINT)
    assert launcher.wait() == -signal.SIGINT
    assert len(list(Path("tfruns").glob("2*"))) == 1
    assert "KeyboardInterrupt" in latest_run().traceback


def test_nohup_is_respected(training):
    launcher, _ = training(launcher=("nohup", *TFRUNS, "train"))
    os.killpg(launcher.pid, signal.SIGHUP)
    Path("finish").touch()
    assert (launcher.wait(), latest_run().status) == (0, "completed")
