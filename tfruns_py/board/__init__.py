"""TensorBoard on a selection of runs. It offers `tensorboard`, `open_board` and `Board`.

`server` is the process that a `Board` starts, and only `tensorboard/` knows TensorBoard's
internals.
"""

from tfruns_py.board.board import open_board
