import pytest


@pytest.fixture(scope="session")
def rcnn():
    """The builders of small R-CNNs, imported late because they need PyTorch."""
    from support import rcnn

    return rcnn
