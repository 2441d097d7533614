"""TensorBoard on a selection of runs.

A `Board` starts `__main__` as its server process. `server/` decides what the server shows, and to
whom. `tensorboard/` connects that to TensorBoard, and is the only user of TensorBoard's internals.
"""

from tfruns_py.board.board import open_board
