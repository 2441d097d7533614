"""Runs as lines of text: a `listing` of many, or a `description` of one or of a comparison."""
