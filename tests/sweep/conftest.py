import pytest


@pytest.fixture(autouse=True)
def no_worker_processes(workers):
    """Unless a test starts the command in a process of its own."""
