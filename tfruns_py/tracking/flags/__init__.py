"""Gives a script's flags their values. It offers the readers of flags and of flag files.

`declared` is our own `flags()`. `requested` hands what the launcher asked for to the script's
parser, and is called by that parser's file in `adapters/`. In a script with no parser,
`capture/constants.py` overrides the constants.
"""

from tfruns_py.tracking.flags.conversion import Flag, convert, convert_like, from_text
from tfruns_py.tracking.flags.declared import parse_arguments
from tfruns_py.tracking.flags.files import (
    profiles_of,
    read_document,
    read_flags_file,
    read_project_file,
    read_small_file,
)
from tfruns_py.tracking.flags.requested import (
    Keys,
    as_bool,
    as_choice,
    as_list,
    as_word,
    bare,
    is_none,
    is_recorded_as,
    named_in_flags,
    note_hyperparameters,
    put,
    refuse_the_rest,
    requested,
    take,
    take_additions,
    take_unchanged,
    through,
    was_requested,
)
