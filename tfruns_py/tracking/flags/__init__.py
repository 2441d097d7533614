"""Gives a script's flags their values, and records them. It offers the readers of flag files.

`requested` has what the launcher asked for, and `conversion` gives each value its type. They are
set by our own `flags()` in `declared`, by a parser's file in `adapters/`, by `configs` in a config
file, and by `no_parser` in a script's constants. `used` reads them again as training begins.
"""

from tfruns_py.tracking.flags.requested import (
    profiles_of,
    read_document,
    read_flags_file,
    read_project_file,
    read_small_file,
)
