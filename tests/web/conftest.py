import pytest

from tests.web.support import serve_logs, write_archive_log


@pytest.fixture
def archive_path(tmp_path):
    return write_archive_log(tmp_path)


@pytest.fixture
def client(archive_path):
    with serve_logs(archive_path) as client:
        yield client
