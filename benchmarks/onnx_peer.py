"""A network on ONNX Runtime, in float32 and with its dynamic int8 quantization.

Needs `pip install onnx onnxruntime`. ONNX Runtime uses every instruction that the CPU has, whatever
the variables that hold torch to AVX2 say.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from onnxruntime.quantization import quantize_dynamic

Forward = Callable[..., Tensor]


def onnx_forwards(
    network: nn.Module, example: Mapping[str, Tensor], folder: Path
) -> dict[str, Forward]:
    """By precision. Files that `folder` already holds are used again."""
    # Without VNNI, products with 8-bit weights saturate, and the results are of no use.
    narrow = torch.backends.cpu.get_cpu_capability() == "AVX2"
    exact = folder / "float32.onnx"
    small = folder / ("int8 with 7-bit weights.onnx" if narrow else "int8.onnx")
    if not exact.exists():
        folder.mkdir(parents=True, exist_ok=True)
        axes = {name: {0: "texts", 1: "tokens"} for name in example}
        inputs = tuple(example.values())
        torch.onnx.export(
            network, inputs, exact, input_names=list(example), dynamic_axes=axes, dynamo=False
        )
    if not small.exists():
        quantize_dynamic(
            exact, small, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=narrow
        )
    return {path.stem: _forward(path) for path in (exact, small)}


def _forward(path: Path) -> Forward:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3  # It warns at each batch of another size than the example.
    # Or its idle threads would take the cores from the next contender.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return lambda **batch: torch.from_numpy(
        session.run(None, {name: batch[name].numpy() for name in names})[0]
    )
