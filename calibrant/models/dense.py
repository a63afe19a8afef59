"""Linear layers for inference, with their weights converted and laid out once.

oneDNN's operators have no public form in torch. Only this module calls private parts of torch, and
pyproject.toml allows only the versions on which they were tested.
"""

from functools import cached_property, partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

# With only AVX2, a product with GELU fused into it is slower than the two apart.
_FUSE_GELU = torch.backends.cpu.get_cpu_capability() != "AVX2"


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
        self.out_features, self.in_features = weight.shape
        self._weight = weight.detach().to(dtype).contiguous()
        self.bias = None if bias is None else bias.detach().to(dtype)
        if weight.device.type == "cpu" and _onednn_supports(dtype):
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, 256)

    @classmethod
    def of(cls, layer: nn.Linear, dtype: torch.dtype, gelu: str | None = None) -> "FrozenLinear":
        weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
        return cls(weight, layer.bias, dtype, gelu)

    @cached_property
    def weight(self) -> Tensor:
        """In the usual layout, for the few architectures that read a layer's weights."""
        return self._weight.to_dense()

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.to(self.dtype)
        if self._weight.is_mkldnn:
            linear = partial(torch.ops.mkldnn._linear_pointwise, rows, self._weight, self.bias)
            if self.gelu and _FUSE_GELU:
                return linear("gelu", [], self.gelu)
            rows = linear("none", [], "")
        else:
            rows = functional.linear(rows, self._weight, self.bias)
        return torch.ops.aten.gelu_(rows, approximate=self.gelu) if self.gelu else rows


class Int8Linear:
    """`(levels - ZERO) @ weight.T` for uint8 `levels`, with the weights rounded to 7 bits.

    With 8, a pair of products could overflow the 16 bits in which AVX2 adds them. It is a 1 x 1
    convolution over a line of pixels, since with AVX2 oneDNN's product lays its weights out anew
    on every call.
    """

    ZERO = 128
    GEOMETRY = ([1, 1], [0, 0], [1, 1], 1)  # stride, padding, dilation, groups

    def __init__(self, weight: Tensor) -> None:
        whole, steps = quantised(weight, 63)
        kernels, steps = whole.to(torch.int8)[..., None, None], steps.flatten()
        usual = [1, weight.shape[1], 1, 128]
        packed = torch.ops.onednn.qconv_prepack(
            kernels, steps, 1.0, self.ZERO, *self.GEOMETRY, usual
        )
        self._weight = packed, steps, torch.zeros(len(weight), dtype=torch.int64), None  # no bias

    def __call__(self, levels: Tensor) -> Tensor:
        pixels = levels[None, None].permute(0, 3, 1, 2)
        as_floats = 1.0, 0, torch.float32, "none", (), ""
        products = torch.ops.onednn.qconv_pointwise(
            pixels, 1.0, self.ZERO, *self._weight, *self.GEOMETRY, *as_floats
        )
        return products[0, :, 0].T


def quantised(rows: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Whole numbers from -`most` to `most`, and the step (rows, 1) that each row counts in."""
    steps = rows.abs().amax(1, keepdim=True).clamp_(min=1e-30) / most
    return (rows / steps).round_(), steps


def dot_products(rows: Tensor, table: Tensor, lines: Tensor) -> Tensor:
    """`table[lines[i]] @ rows[i]` for each i. This gradient is just that, and copies no lines."""
    bags = torch.arange(len(rows))
    count = lines.shape[1]
    products = torch.ops.aten._embedding_bag_per_sample_weights_backward(
        rows, table, lines.flatten(), bags * count, bags.repeat_interleave(count), 0
    )
    return products.view(lines.shape)


def freeze_linears(module: nn.Module, dtype: torch.dtype | None = None) -> None:
    """Replace every linear layer under `module`, which must be on its final device."""
    for name, child in module.named_children():
        if type(child) in (nn.Linear, Conv1D):  # A subclass may compute something else.
            layer = cast(nn.Linear, child)
            setattr(module, name, FrozenLinear.of(layer, dtype or layer.weight.dtype))
        else:
            freeze_linears(child, dtype)


def _onednn_supports(dtype: torch.dtype) -> bool:
    ops = torch.ops.mkldnn
    present = torch.backends.mkldnn.is_available() and hasattr(ops, "_linear_pointwise")
    return present and (dtype == torch.float32 or ops._is_mkldnn_bf16_supported())
