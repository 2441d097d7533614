"""Turns the lines that a script prints into points. It knows nothing of processes or files.

A `Reader` is handed the output line by line. `Guesser` is the one that needs no help: `line` finds
the named numbers in each line, and it joins them into curves. `PatternReader` takes the user's own
patterns instead.
"""

from tfruns_py.printed.guesser import Guesser
from tfruns_py.printed.reader import (
    NEXT_STEP,
    PatternReader,
    Patterns,
    Point,
    Reader,
    Taken,
    checked_patterns,
)
