"""TensorBoard on a selection of runs. It offers `tensorboard`, `open_board` and `Board`.

A `Board` starts `__main__` as its server process. `server/` decides what that shows and to whom.
`tensorboard/` puts it into TensorBoard, and alone knows TensorBoard's internals.
"""

from tfruns_py.board.board import open_board
