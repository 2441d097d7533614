"""Turning what other tools have logged into runs."""
