"""Every name that we hook is still where its library keeps it."""

from tests.support import script
from tfruns_py import train


def test_every_hook_finds_its_target():
    source = """
        import importlib, json
        from tfruns_py.tracking.capture import hooks

        for name in hooks.ADAPTERS.values():
            importlib.import_module(f"tfruns_py.tracking.adapters.{name}")
        targets = [target for waiting in hooks._waiting.values() for target in waiting]
        packages = {name.partition(".")[0] for name in hooks.ADAPTERS} - {"json"}
        assert {target.module.partition(".")[0] for target in targets} | {"os"} == packages
        assert json.loads.__code__.co_filename == hooks.__file__  # which is loaded already
        import torch, tensorflow
        for target in targets:
            found = getattr(*hooks._locate(target))
            assert found.__code__.co_filename == hooks.__file__, target
    """
    assert "tfruns:" not in train(script(source)).output


def test_a_function_that_a_newer_library_has_dropped_gives_no_warning():
    source = """
        from tfruns_py.tracking.capture import hooks

        hooks.hook("files", "library:dropped?")(print)
        import library
        hooks.hook("files", "other:moved")(print)
        import other
    """
    script("", "library.py"), script("", "other.py")
    said = train(script(source)).output
    assert ("version of library" in said, "version of other" in said) == (False, True)
