"""These tests run the same code on the processor and, where there is one, on a GPU."""

import pytest
import torch


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"], scope="module")
def device(request):
    return request.param
