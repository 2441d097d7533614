"""Recording a script that never mentions us: its logs, flags, files and source."""
