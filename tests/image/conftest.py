import pytest

from tests.image.containers import serving_registry


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with serving_registry(tmp_path_factory.mktemp("registry")) as address:
        yield address
