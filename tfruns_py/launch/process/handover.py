"""The process that shows and saves what a script's leftover processes print after its run.

It reads the run's secrets from stdin, and their output from the descriptor that it is given.
"""

import contextlib
import json
import os
import sys
from pathlib import Path

from tfruns_py.collect import Transcript
from tfruns_py.common import RunPaths, learn
from tfruns_py.launch.process.output import read_until_closed

if __name__ == "__main__":
    for secret, name in json.load(sys.stdin).items():
        learn(name, secret)
    transcript = Transcript(RunPaths(Path(sys.argv[1])))
    for data, text in read_until_closed(int(sys.argv[2])):
        transcript.write(text)
        with contextlib.suppress(OSError):  # nobody is watching any more
            os.write(sys.stdout.fileno(), data)
    transcript.close()
