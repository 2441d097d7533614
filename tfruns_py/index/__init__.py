"""The database, and keeping its rows in step with the run directories."""
