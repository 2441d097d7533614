"""Telling a notebook from a script."""

import re
import sys

_KERNEL = re.compile(r"ipykernel(_launcher|.__main__)\.py$|kernel_launcher\.py$|ipython3?$")


def in_notebook() -> bool:
    """Whether `sys.argv` is a kernel's. Under `%run` it is the script's."""
    return bool(_KERNEL.search("".join(sys.argv[:1])))
