"""From the bytes of a TensorBoard event file to points, without TensorFlow.

`frames` decodes one event at a time, `bulk` decodes many at once, and `reader` chooses
between them.
"""
