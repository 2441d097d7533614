"""What Windows lacks is taken away, since CI has no Windows."""

from tests.support import python, script


def test_every_module_imports_without_posix_modules_and_signals():
    source = """
        import importlib, os, pkgutil, signal, sys
        import pandas, psutil, rich.console, sqlalchemy, typer  # these know their platform
        import tfruns_py

        sys.modules.update(dict.fromkeys(["fcntl", "pty", "resource", "termios", "tty"]))
        for name in ("SIGHUP", "SIGKILL", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGWINCH"):
            delattr(signal, name)
        del os.fork, os.openpty, os.killpg
        for module in pkgutil.walk_packages(tfruns_py.__path__, "tfruns_py."):
            if not module.name.endswith("__main__"):
                print(importlib.import_module(module.name).__name__)
    """
    result = python(script(source))
    assert result.returncode == 0, result.stderr
    assert "tfruns_py.launch.process.watchdog" in result.stdout.split()
