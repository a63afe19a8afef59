"""A release of a tiny random chat model, on generated questions."""

from dataclasses import replace

import pytest
import torch

from calibrant.io.tables.read import read_table
from calibrant.live import probes, scoring
from calibrant.live.intake import inbox
from calibrant.live.release import Machine
from calibrant.models.chat import decoding
from calibrant.workspace import releases
from calibrant.workspace.versions import Versions

from ..generator.test_chat import saved  # noqa: F401
from .conftest import STAGES, run_stages
from .questions import save, sums


@pytest.mark.slow
def test_a_chat_model_is_released_and_decides(saved, calibrant, tmp_path, monkeypatch):  # noqa: F811
    weights = saved("llama")
    cohort = save(sums(60), tmp_path / "cohort.jsonl", "id", "question", "references")
    calibrant("init", tmp_path / "workspace", "--cohort", cohort)
    monkeypatch.chdir(tmp_path / "workspace")
    monkeypatch.setattr(inbox, "SETTLE_SECONDS", 0)
    changes = {
        "generate.model": {"kind": "chat", "weights": str(weights), "prompt": "{question}"},
        "generate.max_tokens": 8,
        "generate.top_k": 8,
        "compute.precision": "bfloat16",
    }
    run_stages(STAGES, changes)
    calibrant("release")
    weights.rename(tmp_path / "gone")
    new = save(sums(5, 1000), tmp_path / "new.jsonl", "question")
    assert "5 new questions" in calibrant("triage", new, "--out", tmp_path / "out.csv")
    assert read_table(tmp_path / "out.csv")["draft"].nunique() > 1

    release = releases.obtain_live(Versions())

    def check(**changes):
        changed = replace(release, settings=replace(release.settings, **changes))
        probes.check_probes(scoring.Models(changed, Machine()))

    # Noise in the logits stands in for another processor's rounding.
    pick, noise = decoding.pick_tokens, torch.Generator().manual_seed(0)

    def rounded(logits, *rest):
        return pick(logits.float() + 0.03 * torch.randn(logits.shape, generator=noise), *rest)

    with monkeypatch.context() as other:
        other.setattr(decoding, "pick_tokens", rounded)
        check()
        other.setattr(probes, "_MOST_CHAT_TURNS", 0)
        with pytest.raises(ValueError, match="the generator does not give"):
            check()
    for change in ({"temperature": 0.8}, {"top_k": 7}, {"seed": 1}):
        with pytest.raises(ValueError, match="the generator does not give"):
            check(sampling=release.settings.sampling | change)
