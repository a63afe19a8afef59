"""A GPU that can't be used, as torch and the PCI bus would show it. All GPUs here are made up."""

import logging

import pytest
import torch

from calibrant.errors import InputError
from calibrant.models import gpu
from calibrant.models.runtime import announce, pick_device

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040). Please update it."


@pytest.fixture
def machine(tmp_path, monkeypatch, caplog):
    def make(card=True, built=True, capability=None):
        def get_capability(device=None):
            if capability is None:
                raise RuntimeError(OLD_DRIVER)
            return capability

        (tmp_path / "slot").mkdir()
        (tmp_path / "slot/vendor").write_text("0x10de\n" if card else "0x8086\n")
        (tmp_path / "slot/class").write_text("0x030200\n")
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: capability is not None)
        monkeypatch.setattr(torch.cuda, "get_device_capability", get_capability)

    monkeypatch.setattr(gpu, "_PCI", tmp_path)
    monkeypatch.setattr(gpu, "_DEVICES", tmp_path)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_80", "sm_90a", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Some GPU")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    caplog.set_level(logging.INFO, "calibrant")
    return make


@pytest.mark.parametrize(
    ("found", "cause"),
    [
        ({"built": False}, "built without CUDA"),
        ({}, r"driver on your system is too old \(found version 11040\)\)"),
        ({"capability": (6, 1)}, "no code for compute capability 6.1"),
        ({"capability": (10, 0)}, "no code for compute capability 10.0"),
    ],
)
def test_an_unusable_gpu_is_named_with_its_cause(machine, caplog, found, cause):
    machine(**found)
    announce("generate", "auto", "float32")
    with pytest.raises(InputError, match=cause) as refusal:
        pick_device("cuda")
    said = str(refusal.value).partition(", but ")[2]
    assert [(line.levelname, line.message) for line in caplog.records] == [
        ("WARNING", f"generate uses the CPU, in float32: {said}")
    ]


@pytest.mark.parametrize("capability", [(8, 0), (8, 9), (9, 0), (13, 0)])
def test_a_usable_gpu_is_taken_and_named(machine, caplog, capability):
    machine(capability=capability)
    announce("generate", "auto", "auto")
    assert caplog.messages == ["generate uses the GPU (Some GPU), in bfloat16."]


@pytest.mark.parametrize("why", ["no card", "hidden", "not wanted"])
def test_nothing_is_said_of_a_gpu_that_is_not_missed(machine, caplog, monkeypatch, why):
    machine(card=why != "no card")
    if why == "hidden":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    announce("nli", "cpu" if why == "not wanted" else "auto", "float32")
    assert caplog.messages == ["nli uses the CPU, in float32."]
