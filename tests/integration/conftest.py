import sys

import pytest

from tests.support import script

sys.modules["tensorflow"] = None  # the scripts under test import it, and the tests need not


@pytest.fixture
def no_tensorflow(tmp_path, monkeypatch):
    """As on most PyTorch users' machines. PyTorch's writer would spend seconds importing it."""
    script("import sys; sys.modules['tensorflow'] = None", tmp_path / "site" / "sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("KERAS_BACKEND", "torch")
