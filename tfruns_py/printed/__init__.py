"""Turns the lines that a script prints into points. It knows nothing of processes or files.

A `Reader` receives the output as it comes. `Guesser` finds curves by itself, from the named numbers
that `line.py` finds in each line. `PatternReader` uses the user's regular expressions instead.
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
