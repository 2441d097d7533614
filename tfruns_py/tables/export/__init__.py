"""Writing a runs table to a file. A new format is a function here, and a row in `WRITERS`."""
