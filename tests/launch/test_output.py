import os
import subprocess
from pathlib import Path

import pexpect
import pytest
from hypothesis import given, strategies as st

from tests.support import TFRUNS, script, tfruns, wait_for, wait_for_text
from tfruns_py import history, latest_run, train
from tfruns_py.collect import Transcript
from tfruns_py.common.paths import RunPaths


@pytest.fixture
def terminal():
    def start(source):
        words = [*TFRUNS[1:], "train", script(source)]
        started.append(
            pexpect.spawn(TFRUNS[0], words, encoding="utf-8", dimensions=(30, 100), timeout=60)
        )
        return started[-1]

    started = []
    yield start
    for each in started:
        each.close(force=True)


def saved(*pieces):
    paths = RunPaths(Path())
    paths.meta.mkdir(exist_ok=True)
    paths.output.write_text("")
    transcript = Transcript(paths)
    for piece in pieces:
        transcript.write(piece)
    transcript.close()
    return paths.output.read_text()


def test_input_and_a_debugger_work_in_a_terminal(terminal):
    session = terminal("answer = input('Name? ')\nbreakpoint()\nprint('Hello', answer)")
    for prompt, typed in [("Name? ", "digits"), ("(Pdb) ", "p answer * 2"), ("digitsdigits", "c")]:
        session.expect_exact(prompt)
        session.sendline(typed)
    session.expect_exact("Hello digits\r\n")
    session.expect(pexpect.EOF)
    assert latest_run().status == "completed"


def test_the_script_has_a_terminal_of_the_right_size_and_ctrl_c_stops_it(terminal):
    session = terminal("""
        import os, sys, time
        while True:
            print(sys.stderr.isatty(), *os.get_terminal_size())
            time.sleep(0.05)
    """)
    session.expect_exact("True 100 30")
    session.setwinsize(20, 60)
    session.expect_exact("True 60 20")
    session.sendintr()
    session.expect(pexpect.EOF)
    assert session.before.count("KeyboardInterrupt") == 1
    assert latest_run().status == "interrupted"


def test_a_resize_after_the_terminal_is_gone_does_not_stop_training(spawn):
    script("""
        import os, signal, time
        open("began", "w").write("yes")
        while not os.path.exists("finish"):
            print("step")
            os.kill(os.getppid(), signal.SIGWINCH)
            time.sleep(0.02)
    """)
    screen, terminal = os.openpty()
    launcher = spawn(*TFRUNS, "train", stdout=terminal, stderr=terminal)
    os.close(terminal)
    wait_for_text("began")
    os.close(screen)
    shown = len(latest_run().output)
    wait_for(lambda: launcher.poll() is not None or len(latest_run().output) > shown + 50)
    Path("finish").touch()
    launcher.wait()
    assert latest_run().status == "completed"


def test_a_progress_bar_moves_in_the_terminal_and_is_saved_once(terminal):
    session = terminal("""
        from tqdm import trange
        for _ in trange(50, mininterval=0, desc="outer"):
            for _ in trange(5, mininterval=0, desc="inner", leave=False):
                pass
        print("\\x1b[1mdone\\x1b[0m")
    """)
    session.expect_exact("25/50")
    session.expect(pexpect.EOF)
    lines = [line for line in latest_run().output.split("\n") if line.strip()]
    assert len(lines) <= 3
    assert ("50/50" in lines[-2], lines[-1].strip()) == (True, "done")


def test_output_through_a_pipe_is_live(spawn):
    script("print('early'); input()")
    launcher = spawn(*TFRUNS, "train", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert launcher.stdout.readline() == b"early\n"
    assert latest_run().output == "early\n"


def test_every_byte_arrives_and_a_closed_pipe_does_not_stop_training(spawn):
    script("import sys; sys.stdout.buffer.write(b'\\xff line\\n' * 300_000)")
    assert tfruns("train", text=False).stdout == b"\xff line\n" * 300_000
    launcher = spawn(*TFRUNS, "train", stdout=subprocess.PIPE)
    launcher.stdout.close()
    launcher.wait()
    assert (latest_run().status, latest_run().output) == ("completed", "\ufffd line\n" * 300_000)


def test_without_echo_output_is_only_saved(capfd):
    assert train(script("print('hush')"), echo=False).output == "hush\n"
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("a\r\nb\r\n", "a\nb\n"),
        ("10%\r100%\n", "100%\n"),
        ("long line\r\x1b[Kshort\n", "short\n"),
        ("\r\x1b[1m1/2\x1b[0m ━━" + "\b" * 20 + "\r\x1b[1m2/2\x1b[0m ━━\n", "2/2 ━━\n"),
        ("a\nb\r\x1b[2K\x1b[1A\x1b[2Kc\nd\n", "c\nd\n"),
        ("\x1b]0;title\x07\x1b[?25ltext", "text"),
    ],
)
def test_saved_output_is_what_a_terminal_would_show(printed, expected):
    assert saved(printed) == expected


@given(st.lists(st.sampled_from(["a", "bc", "\n", "\r", "\b", "\x1b[32m", "\x1b[2K"])).map("".join))
def test_it_does_not_matter_where_output_is_cut(printed):
    assert saved(*printed) == saved(printed)


def test_stderr_does_not_land_in_the_middle_of_a_line_of_stdout(spawn):
    source = """
        import os
        for descriptor, text in [(1, b"loss 0.5"), (2, b"1 warning\\n"), (1, b"\\nend")]:
            os.write(descriptor, text)
            input()
    """
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    launcher = spawn(*TFRUNS, "train", script(source), **pipes)
    assert launcher.stdout.read(8) == b"loss 0.5"
    os.write(launcher.stdin.fileno(), b"\n")
    assert b"1 warning\n" in iter(launcher.stderr.readline, b"")
    launcher.communicate(b"\n\n")
    assert latest_run().output == "1 warning\nloss 0.5\nend"


def test_a_killed_script_has_even_its_unfinished_line_saved(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    source = "import os\nprint('a line')\nprint('more', end='')\nos.kill(os.getpid(), 9)"
    assert train(script(source), check=False).output == "a line\nmore"


def test_a_flood_is_saved_whole_with_its_curve_and_without_its_secret():
    source = """
        for n in range(60_000):
            print(f"sample {n:06} of the data set".ljust(99))
            if n % 20_000 == 19_999:
                print(f"step {n} loss 0.5 by hf_{'aB3' * 11}")
    """
    run = train(script(source), echo=False)
    lines = run.output.splitlines()
    assert (len(lines), lines[-1]) == (60_003, "step 59999 loss 0.5 by hf_***")
    assert list(history(run).step) == [19_999, 39_999, 59_999]
