import pytest

from benchmarks.webhook_receiver import run_webhook_receiver


@pytest.fixture
def receiver():
    with run_webhook_receiver() as receiver:
        yield receiver
