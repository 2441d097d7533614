"""Other packages say what they need of a store, and never ask what kind it is."""

import re
from pathlib import Path

import tfruns_py

PACKAGE = Path(tfruns_py.__file__).parent
# import-linter keeps the imports out. These are the ways round it.
LEAK = re.compile(
    r"\bS3|\b[Mm]irrors?\b|is_remote|[Rr]emote (run|store)|\bstore\.url\b|\bstartswith\(.s3"
    r"|(isinstance|type|hasattr)\((\w+\.)*store\b"
)


def test_nothing_outside_the_store_names_a_kind_of_store():
    leaks = [
        f"{file.relative_to(PACKAGE)}:{number}: {line.strip()}"
        for file in PACKAGE.rglob("*.py")
        if not file.is_relative_to(PACKAGE / "store")
        for number, line in enumerate(file.read_text("utf-8").splitlines(), 1)
        if LEAK.search(line) and "= _InMeta(" not in line  # which spells the name of every file
    ]
    assert leaks == []
