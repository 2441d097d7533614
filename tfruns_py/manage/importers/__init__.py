"""Turns other tools' logs into runs.

Each format has a file that reads it into `ToolRun`s, and a row of `FORMATS` in `importing`.
"""

from tfruns_py.manage.importers.importing import import_table
