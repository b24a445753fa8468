import pytest
from hosts.scripted_model import scripted_model


@pytest.fixture
def model():
    with scripted_model() as script:
        yield script
