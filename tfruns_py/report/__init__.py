"""Runs as text for people to read."""
