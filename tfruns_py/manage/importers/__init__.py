"""Turns what other tools have logged into runs. It offers `import_table`.

A format is a file that reads it as `ToolRun`s, and a row of `FORMATS` in `importing`.
"""

from tfruns_py.manage.importers.importing import import_table
