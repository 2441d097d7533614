"""Turns the lines that a script prints into points. It knows nothing of processes or files.

`line` reads one line with the help of `words`. `Guesser` joins the lines of one shape into a
`series`, and `naming` says what each is called. `PatternReader` takes the user's own patterns in
place of all that. Both are a `Reader`, to which `stream` hands the output line by line.
"""

from tfruns_py.printed.guesser import Guesser
from tfruns_py.printed.patterns import PatternReader, Patterns, checked_patterns
from tfruns_py.printed.stream import NEXT_STEP, Point, Reader, Taken
