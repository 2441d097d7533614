"""The libraries that only some features need."""

from importlib.util import find_spec

from tfruns_py.errors import TfrunsError


def require(
    module: str, extra: str, what: str, error: type[TfrunsError] = TfrunsError, package: str = ""
) -> None:
    if not find_spec(module):
        command = f"pip install {package or module}"
        raise error(f"{what} needs {module}, from the '{extra}' extra. Run: {command}")
