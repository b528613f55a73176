import pytest

from tests.support.daemon_harness import DaemonHarness


@pytest.fixture
def harness(tmp_path, light_model):
    harness = DaemonHarness(tmp_path / "log.db", light_model)
    yield harness
    harness.log_writer.close()
