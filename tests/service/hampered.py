"""`streamer`, with the faults that a test asks for through the environment.

SLOW_LEARNING: seconds added to the first relearn.
DIE: "on joining", "before a commit" that would cover events, "in a snapshot", or
"in a transaction" that holds pages.
"""

import math
import os
import signal
import time

from streamer.cli import main
from streamer.connectors.kafka import confluent, kafka_python
from streamer.service.assignment import Assignment
from streamer.service.commit import Committer
from streamer.service.detect import DetectStage
from streamer.service.outbox import Outbox
from streamer.service.state.store import StateStore


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def hamper():
    commit, write, process = Committer._commit, StateStore.write, DetectStage.process
    delays = [float(os.environ.get("SLOW_LEARNING", 0))]

    def process_and_slow_down(stage, batch):
        if delays and stage.detector.status().scored_records:  # so the next job is a relearn
            submit, delay = stage.detector.submit, [delays.pop()]

            def slowly(job, *given):
                return submit(lambda: time.sleep(delay.pop() if delay else 0) or job(*given))

            stage.detector.submit = slowly
        return process(stage, batch)

    add, first_event = Outbox.add, {}

    def add_and_note(outbox, publications):
        """Parcels for the windows topic are published all the time, and do not count."""
        add(outbox, publications)
        if any(not it.message.topic.endswith("-windows") for it in publications):
            first_event.setdefault(outbox, outbox.added)

    DetectStage.process = process_and_slow_down
    match os.environ.get("DIE"):
        case "on joining":
            Assignment.follow_group = die
        case "before a commit":
            Outbox.add = add_and_note
            Committer._commit = lambda self, at: (
                die()
                if at.published >= first_event.get(self._outbox, math.inf)
                else commit(self, at)
            )
        case "in a snapshot":
            StateStore.write = lambda *given: write(*given) and die()
        case "in a transaction":
            kafka_python._Consumer.membership = confluent._Consumer.membership = die


if __name__ == "__main__":
    hamper()
    main()
