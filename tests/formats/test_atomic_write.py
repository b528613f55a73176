import errno
import os
import stat
from pathlib import Path

import pytest

from edge_sc.errors import UserError
from edge_sc.formats.atomic_write import write_directory_atomically, write_file_atomically, write_text_atomically
from edge_sc.formats.directories import create_private_directory, create_work_directory, delete_work_directory


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def target(tmp_path):
    path = tmp_path / "target.txt"
    path.write_text("old")
    return path


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_failed_write_keeps_previous_file(target, error):
    def write_partially():
        with write_file_atomically(target) as temporary_path:
            temporary_path.write_text("ne")
            raise error

    with pytest.raises(type(error)):
        write_partially()
    assert target.read_text() == "old"
    assert list(target.parent.iterdir()) == [target]


def test_error_names_target_and_not_temporary_file(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        write_text_atomically(tmp_path / "missing/a.txt", "new")
    assert caught.value.filename == str(tmp_path / "missing/a.txt")


def test_file_is_synced_before_rename_and_directory_after(target, monkeypatch):
    calls = []

    def record_sync(descriptor):
        calls.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), target.read_text()))

    monkeypatch.setattr(os, "fsync", record_sync)
    write_text_atomically(target, "new")
    assert calls == [(False, "old"), (True, "new")]


def test_symlink_and_permissions_are_preserved(target):
    target.chmod(0o640)
    link = target.with_name("link")
    link.symlink_to(target.name)
    write_text_atomically(link, "new")
    assert link.is_symlink()
    assert target.read_text() == "new"
    assert get_mode(target) == 0o640


def test_private_file_is_never_readable_by_others(target):
    with write_file_atomically(target, private=True) as temporary_path:
        assert get_mode(temporary_path) == 0o600
    assert get_mode(target) == 0o600


def test_name_of_maximum_length_is_writable(tmp_path):
    path = tmp_path / ("a" * 255)
    write_text_atomically(path, "new")
    assert path.read_text() == "new"


def test_open_descriptor_is_appended_to(target):
    with target.open("a") as file:
        write_text_atomically(Path(f"/dev/fd/{file.fileno()}"), " new")
    assert target.read_text() == "old new"


def test_named_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    descriptor = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_text_atomically(tmp_path / "pipe", "new")
    assert os.read(descriptor, 10) == b"new"
    os.close(descriptor)


def test_directory_appears_only_when_complete(tmp_path):
    with write_directory_atomically(tmp_path / "model") as directory:
        (directory / "a").write_text("new")
        assert not (tmp_path / "model").exists()
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "model", tmp_path / "model/a"]


def test_non_empty_directory_is_replaced_only_on_request(tmp_path):
    model = tmp_path / "model"
    (model / "old").mkdir(parents=True)
    with pytest.raises(OSError, match="not empty"), write_directory_atomically(model) as directory:
        (directory / "new").touch()
    assert sorted(tmp_path.rglob("*")) == [model, model / "old"]
    with write_directory_atomically(model, replace=True) as directory:
        (directory / "new").touch()
    assert sorted(tmp_path.rglob("*")) == [model, model / "new"]


def test_private_directory_leaves_existing_parent_unchanged(tmp_path):
    tmp_path.chmod(0o755)
    create_private_directory(tmp_path / "a/b")
    assert [get_mode(path) for path in (tmp_path, tmp_path / "a", tmp_path / "a/b")] == [0o755, 0o700, 0o700]


def test_unmarked_directory_is_neither_adopted_nor_deleted(target):
    with pytest.raises(UserError, match="did not create it"):
        create_work_directory(target.parent)
    assert not delete_work_directory(target.parent)
    assert list(target.parent.iterdir()) == [target]


def test_work_directory_is_deleted_without_following_symlinks(target):
    work_directory = create_work_directory(target.parent / "work")
    (work_directory / "cache/nested").mkdir(parents=True)
    (work_directory / "link").symlink_to(target.parent)
    assert create_work_directory(work_directory) == work_directory
    assert delete_work_directory(work_directory)
    assert list(target.parent.iterdir()) == [target]
