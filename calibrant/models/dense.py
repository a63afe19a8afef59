"""Linear layers for inference, with their weights converted and laid out once.

oneDNN's operators have no public form in torch. Only this module calls private parts of torch, and
pyproject.toml allows only the versions on which they were tested.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D


class FrozenLinear(nn.Module):
    """`x @ weight.T + bias` in `dtype`, optionally followed by GELU ("tanh" or exact, "none").

    On a CPU, `nn.Linear` reorders its weights into oneDNN's blocks on every call, which takes
    longer than the product itself when there are few rows. This does so once.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, gelu: str | None = None
    ) -> None:
        super().__init__()
        self.dtype, self.gelu = dtype, gelu
        self.weight = weight.detach().to(dtype).contiguous()
        self.bias = None if bias is None else bias.detach().to(dtype)
        if weight.device.type == "cpu" and _onednn_supports(dtype):
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, 256)

    @classmethod
    def of(cls, layer: nn.Linear, dtype: torch.dtype, gelu: str | None = None) -> "FrozenLinear":
        weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
        return cls(weight, layer.bias, dtype, gelu)

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.to(self.dtype)
        if self.weight.is_mkldnn:
            after = "gelu" if self.gelu else "none"
            return torch.ops.mkldnn._linear_pointwise(
                rows, self.weight, self.bias, after, [], self.gelu or ""
            )
        rows = functional.linear(rows, self.weight, self.bias)
        return functional.gelu(rows, approximate=self.gelu) if self.gelu else rows


def freeze_linears(module: nn.Module, dtype: torch.dtype) -> None:
    """Replace every linear layer under `module`, which must be on its final device."""
    for name, child in module.named_children():
        if isinstance(child, nn.Linear | Conv1D):
            setattr(module, name, FrozenLinear.of(child, dtype))
        else:
            freeze_linears(child, dtype)


def _onednn_supports(dtype: torch.dtype) -> bool:
    ops = torch.ops.mkldnn
    present = torch.backends.mkldnn.is_available() and hasattr(ops, "_linear_pointwise")
    return present and (dtype == torch.float32 or ops._is_mkldnn_bf16_supported())
