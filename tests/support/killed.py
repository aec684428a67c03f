"""The command, with a signal sent to it at an exact moment.

python -m tests.support.killed SIGNAL step N FLAGS...    at this process's Nth train step
python -m tests.support.killed SIGNAL rename REGEX FLAGS...    just before a file takes this name
"""

import itertools
import os
import re
import signal
import sys

from jaxuda.cli import main
from jaxuda.training.checkpoints import Checkpoints
from jaxuda.training.monitor import Monitor

name, trigger, moment, *flags = sys.argv[1:]
record, save, steps = Monitor.record, Checkpoints.save, itertools.count(1)


def at_step(self, *arguments):
    record(self, *arguments)
    if next(steps) == int(moment):
        os.kill(os.getpid(), signal.Signals[name])


def at_rename(event, arguments):
    if event == "os.rename" and re.search(moment, str(arguments[1])):
        os.kill(os.getpid(), signal.Signals[name])


def save_and_wait(self, *arguments):
    """A tiny model could finish its whole stage while one save is under way."""
    save(self, *arguments)
    self._manager.wait_until_finished()


if trigger == "step":
    Monitor.record = at_step
else:
    Checkpoints.save = save_and_wait
    sys.addaudithook(at_rename)
sys.exit(main(flags))
