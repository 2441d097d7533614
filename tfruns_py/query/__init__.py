"""Expressions, their parser and SQL, the runs table and the resolver."""
