"""`streamer`, with the faults that a test asks for through the environment.

SLOW_LEARNING: seconds added to each warm-up and relearn.
DIE: "on joining", "before a commit" that would cover events, or "in a snapshot".
"""

import os
import signal
import time

from streamer.cli import main
from streamer.service.assignment import Assignment
from streamer.service.background import Background
from streamer.service.commits import Committer
from streamer.service.state_topic import StateTopic


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def hamper():
    init, commit, write = Background.__init__, Committer._commit, StateTopic.write

    def slow_learning(self, name):
        init(self, name)
        if name == "learning":
            submit, seconds = self.submit, float(os.environ.get("SLOW_LEARNING", 0))
            self.submit = lambda job, *given: submit(lambda: time.sleep(seconds) or job(*given))

    Background.__init__ = slow_learning
    match os.environ.get("DIE"):
        case "on joining":
            Assignment.follow_group = die
        case "before a commit":
            Committer._commit = lambda self, at: die() if at.published else commit(self, at)
        case "in a snapshot":
            StateTopic.write = lambda *given: write(*given) and die()


if __name__ == "__main__":
    hamper()
    main()
