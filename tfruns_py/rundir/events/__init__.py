"""Turns the bytes of a TensorBoard event file into `points`, without TensorFlow.

`reader` decodes one event at a time, and hands large blocks to `bulk`.
"""
