"""The files that a run's script reads and writes.

Before the script starts, `earlier_files` and `siblings` decide which files of other runs it finds.
While it runs, `file_watch` hashes what it reads. When it ends, `lineage` saves its `inputs` and
outputs (from `touched_files`), `written_files` copies its outputs into the run, and `result_files`
reads the results in them.
"""
