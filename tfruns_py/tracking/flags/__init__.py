"""Sets a script's flags and records them. It also offers the readers of flag files.

`requested` has the values that the launcher asked for, and `conversion` gives each its type. They
are set by `declared` for our own `flags()`, by `adapters/` for a parser, by `configs` for a config
file, and by `no_parser` for constants. `used` reads the flags again when training begins.
"""

from tfruns_py.tracking.flags.requested import (
    profiles_of,
    read_document,
    read_flags_file,
    read_project_file,
    read_small_file,
)
