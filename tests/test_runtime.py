import psutil
import pytest

from runner import runtime


@pytest.mark.parametrize(("limit", "expected"), [("1000000\n", 1_000_000), ("max\n", psutil.virtual_memory().total)])
def test_usable_memory_is_within_the_containers_limit(tmp_path, monkeypatch, limit, expected):
    (tmp_path / "memory.max").write_text(limit)
    monkeypatch.setattr(runtime, "_CONTAINER_MEMORY_LIMITS", (tmp_path / "memory.max", tmp_path / "absent"))
    assert runtime.usable_memory() == expected + psutil.swap_memory().total
