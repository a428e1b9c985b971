import threading
from contextlib import closing, suppress
from multiprocessing import Pipe

import pytest

from runner.jobs import pool
from runner.jobs.pool import Worker
from runner.jobs.worker import serve


@pytest.fixture(autouse=True)
def workers(monkeypatch):
    """A sweep in this process gets threads for workers, which saves an import of TensorFlow for each."""
    started = []

    class ThreadWorker(Worker):
        def __init__(self, settings, show):
            self.connection, theirs = Pipe()
            self._first_memory = None
            self.thread = threading.Thread(target=self.run, args=(theirs, settings), daemon=True)
            self.thread.start()
            started.append(self)

        def run(self, connection, settings):
            with closing(connection), suppress(EOFError, ConnectionError, SystemExit):
                serve(connection, settings)

        def _cause_of_death(self):
            return "exited"

        def close(self, at_once=False):
            self.connection.close()
            self.thread.join()

    monkeypatch.setattr(pool, "Worker", ThreadWorker)
    return started
