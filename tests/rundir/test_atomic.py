import errno
import os
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from runner import RunnerError
from runner.rundir.atomic import replacing, write_atomically


def write_like_an_export(partial):
    beside = partial.with_name(f"{partial.name}.d")
    beside.mkdir()
    (beside / "model.keras").write_text("new")
    (beside / "model.keras").rename(partial)


def test_nothing_that_a_killed_writer_left_blocks_the_next():
    kill = "import os, pathlib; from runner.rundir.atomic import replacing; "
    kill += "with_it = replacing(pathlib.Path('model.keras')); with_it.__enter__().touch(); os._exit(0)"
    subprocess.run([sys.executable, "-c", kill], check=True)
    assert len(list(Path().iterdir())) == 1
    with replacing(Path("model.keras")) as partial:
        write_like_an_export(partial)
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [("model.keras", "new")]


@pytest.mark.parametrize("leave", [Path.touch, Path.mkdir, lambda path: path.symlink_to("gone/x")])
def test_a_leftover_of_any_kind_is_replaced(leave):
    leave(Path(".a.partial"))
    write_atomically(Path("a"), b"new")
    assert {file.name: file.read_text() for file in Path().iterdir()} == {"a": "new"}


def test_two_writers_of_one_file_each_write_their_own():
    def write_whole():
        with replacing(Path("out.csv")) as partial:
            partial.write_text("second")

    with replacing(Path("out.csv")) as partial:
        partial.write_text("first")
        other = threading.Thread(target=write_whole)
        other.start()
        other.join()
        assert (Path("out.csv").read_text(), partial.read_text()) == ("second", "first")
    assert {file.name: file.read_text() for file in Path().iterdir()} == {"out.csv": "first"}


def fail_to_sync_folders(monkeypatch, code):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOTSUP, errno.EBADF])
def test_a_file_system_that_cannot_sync_a_folder_works(monkeypatch, code):
    fail_to_sync_folders(monkeypatch, code)
    write_atomically(Path("file"), b"new")
    assert Path("file").read_text() == "new"


@pytest.mark.parametrize(
    ("code", "message"), [(errno.EIO, "Input/output error.$"), (errno.EDQUOT, "Free some space, then try again")]
)
def test_a_sync_that_loses_data_is_an_error(monkeypatch, code, message):
    fail_to_sync_folders(monkeypatch, code)
    with pytest.raises(RunnerError, match=message):
        write_atomically(Path("file"), b"new")


def test_a_full_disk_is_recognised_in_a_librarys_own_error():
    with pytest.raises(RunnerError, match=r"write model: No space .* Free"), replacing(Path("model")):
        raise RuntimeError(f"SaveV2: variables.index; {os.strerror(errno.ENOSPC)} [Op:SaveV2]")
