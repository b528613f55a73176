import pytest

from tests.support.helpers import write_toy_dataset


@pytest.fixture(scope="package")
def dataset(tmp_path_factory):
    return write_toy_dataset(tmp_path_factory.mktemp("toys"))
