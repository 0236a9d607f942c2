import numpy as np
import pytest

from support.ops import on_cpu, on_gpu


@pytest.fixture(params=[on_cpu, pytest.param(on_gpu, marks=pytest.mark.gpu)], ids=["twin", "kernel"])
def run(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(7)
