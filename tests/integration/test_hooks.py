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
