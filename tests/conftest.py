import atexit
import gc
import os
import shutil
import signal
import sys
import tempfile
import threading
from contextlib import closing, suppress
from multiprocessing import Pipe

import pytest
from hypothesis import settings

from runner import runtime
from runner.jobs import pool
from runner.jobs.pool import Worker
from runner.jobs.worker import serve
from runner.pausing import SIGNALS
from runner.plugins.loading import unload_plugins
from runner.plugins.registry import ALL_REGISTRIES

# The same settings as in a process of the command's own, so that runs here and there can be compared bit for bit.
runtime.choose_onednn("auto")
runtime.import_tensorflow()
runtime.set_threads("auto")
# What `distributed` trains on, for want of GPUs. An ordinary run uses only the first.
tf = sys.modules["tensorflow"]
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 3
)

# `nohup` and a shell's `&` start a command with signals ignored. A handler, unlike that, isn't inherited by the
# processes that tests start, and one that does nothing keeps the suite itself as deaf as it was meant to be.
for number in SIGNALS:
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="state")  # not the developer's own
atexit.register(shutil.rmtree, os.environ["XDG_STATE_HOME"], ignore_errors=True)

collect_ignore = ["extras", "gpu"]  # unless it is named, as by `make test-extras`
pytest.register_assert_rewrite("tests.helpers")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def cheap_collections():
    """Tracing makes millions of objects, and TensorFlow keeps many. Don't scan those of earlier files again."""
    gc.set_threshold(50_000)
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def own_folder_and_registry(tmp_path, monkeypatch):
    """Each test works in an empty folder, and what it registers is gone afterwards."""
    import runner.training  # noqa: F401

    monkeypatch.chdir(tmp_path)
    before = [dict(registry.users) for registry in ALL_REGISTRIES]
    yield
    unload_plugins()
    for registry, components in zip(ALL_REGISTRIES, before, strict=True):
        registry.users.clear()
        registry.users.update(components)


@pytest.fixture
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


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """A finished run of `SMALL`. A test that changes it takes a copy."""
    from tests.helpers import train

    return train(run_dir=tmp_path_factory.mktemp("small") / "run")
