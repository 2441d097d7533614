"""Runs for people to read: pages, plots and terminal text."""
