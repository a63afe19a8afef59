import pytest
import torch
from torch.nn import functional

from calibrant.models import dense


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("gelu", [None, "none", "tanh"])
def test_gelu_is_the_same_fused_and_apart(monkeypatch, fused, gelu):
    monkeypatch.setattr(dense, "_FUSE_GELU", fused)
    torch.manual_seed(0)
    layer, rows = torch.nn.Linear(24, 40), 4 * torch.randn(3, 7, 24)
    expected = functional.gelu(layer(rows), approximate=gelu) if gelu else layer(rows)
    frozen = dense.FrozenLinear.of(layer, torch.float32, gelu)
    torch.testing.assert_close(frozen(rows), expected, atol=2e-5, rtol=0)
