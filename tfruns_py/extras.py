"""The libraries that only some features need."""

from importlib.util import find_spec

from tfruns_py.errors import TfrunsError

_PACKAGES = {"psycopg": "'psycopg[binary]'", "s3fs": "'s3fs>=2025.5' filelock"}


def require(module: str, extra: str, what: str, error: type[TfrunsError] = TfrunsError) -> None:
    if not find_spec(module):
        command = f"pip install {_PACKAGES.get(module, module)}"
        raise error(f"{what} needs {module}, from the '{extra}' extra. Run: {command}")
