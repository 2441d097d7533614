"""What the script's side and the launcher's side agree on. Standard library only.

It has the names of a run's files (`paths`), what the launcher asks of the script (`request`), the
form in which values are stored (`values`), which of them are `secrets`, and which files of a
project are its `source`.
"""
