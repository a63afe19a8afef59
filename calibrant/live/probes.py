"""Does this installation still compute what the release was calibrated on?

Hashes show that the parts are the same, but not the code that runs them. So a release keeps a few
calibration studies with what each step made of them, and each step is run again on its stored
input. Rounding differs between machines, so the steps must agree closely rather than exactly.
An endpoint's samples can't be drawn again: `Models.check_signature` stands in for that step.
"""

from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageChops
from scipy.special import softmax

from calibrant.alignment.evidence import SAMPLE_COLUMNS, stacked
from calibrant.errors import InputError
from calibrant.generators import Served
from calibrant.generators.chat import Chat
from calibrant.io.artifacts import read_parquet, write_parquet
from calibrant.io.code import package_stamp
from calibrant.io.hashes import content_key
from calibrant.live.image_gate import pictures
from calibrant.live.release import PROBES, Release, installed_versions
from calibrant.live.scoring import Models

COUNT = 32
_PICTURE, _DECODED = "probe.jpg", "probe_decoded.png"
_COLUMNS = ["pixels", *SAMPLE_COLUMNS, "embedding", "labels", "logits", "strangeness", "score"]
_NLI_SAMPLES = 3
# The share of tokens at which rounding may send a sample another way.
_MOST_TURNS = {"float32": 0.01, "bfloat16": 0.08}
# A chat model's logits are coarse in bfloat16 and often tie, so rounding turns more of its tokens.
# Beyond the limit above, its samples must therefore show that they turned in no one direction.
_MOST_CHAT_TURNS, _LEANING_LEVEL = 0.25, 0.001


def save_probes(studies: pd.DataFrame, release: Release) -> None:
    """From studies as `Models.assess` describes them, with their pixels."""
    folder, studies = release.folder, studies[studies["familiar"]].head(COUNT)
    if studies.empty:
        raise InputError("too few of the studies' images are familiar to calibrate on.")
    chances = ["chances"] if release.settings.rule_out_alpha else []
    write_parquet(studies[[*_COLUMNS, *chances, *release.field_columns]], folder / PROBES)
    if pixels := studies["pixels"].iloc[0]:
        (picture,) = pictures([pixels])
        side = len(picture)
        larger = Image.fromarray(picture // 2).resize((5 * side + 1, 6 * side))
        larger.save(folder / _PICTURE)
        release.read_image(folder / _PICTURE).save(folder / _DECODED)


def check_probes(models: Models, memo: Path | None = None) -> None:
    """Refuse a step that has changed. `memo` remembers an installation that has passed."""
    release = models.release
    installation = _installation(release, models.machine.device)
    if memo and memo.exists() and memo.read_text() == installation:
        return
    for step, agrees in _steps(models, read_parquet(release.folder / PROBES)):
        if not agrees:
            raise _changed(step, release)
    if memo:
        memo.write_text(installation)


def check_labeler(models: Models) -> None:
    """For the audit, which runs no other model."""
    if not _same_labels(models, read_parquet(models.release.folder / PROBES)):
        raise _changed("the labeler", models.release)


def _steps(models: Models, probes: pd.DataFrame) -> Iterator[tuple[str, bool]]:
    release = models.release
    if release.takes_images:
        decoded = release.read_image(release.folder / _PICTURE)
        with Image.open(release.folder / _DECODED) as stored:
            yield "the image reader", np.array(ImageChops.difference(decoded, stored)).mean() < 0.5
        strangeness = release.gate.strangeness(pictures(probes["pixels"]))
        yield "the image gate", np.allclose(strangeness, probes["strangeness"], atol=0.01)
    if release.has_encoder:
        yield "the image encoder", _same_vectors(np.stack(models.encode(probes)), probes, release)
    if not release.takes_samples and not isinstance(release.generator, Served):
        drawn = models.draw(probes)
        seen = release.has_encoder or _same_vectors(stacked(drawn, "embedding"), probes, release)
        yield "the generator", seen and _same_draws(drawn, probes, release)
    yield "the labeler", _same_labels(models, probes)
    if release.has_nli:
        yield "the NLI model", _same_entailment(models, probes)
    scored = release.scorer.score_samples(probes)
    close = np.isclose(scored["score"], probes["score"], atol=1e-4)
    yield "the predictor", close.mean() >= 0.95  # rounding can tip a study in a tree
    if "chances" in probes:
        now, then = stacked(scored, "chances"), stacked(probes, "chances")
        yield "the findings' score", np.allclose(now, then, atol=1e-4)


def _same_vectors(new: np.ndarray, then: pd.DataFrame, release: Release) -> bool:
    old = stacked(then, "embedding")
    if release.format == 1:  # It kept the mean of the encoder's states, without their spread.
        new = new[:, : old.shape[1]]
    return bool(new.shape == old.shape and np.linalg.norm(new - old) <= 0.05 * np.linalg.norm(old))


def _same_draws(now: pd.DataFrame, then: pd.DataFrame, release: Release) -> bool:
    now, then = (side[SAMPLE_COLUMNS].explode(SAMPLE_COLUMNS) for side in (now, then))
    same = now["texts"].to_numpy() == then["texts"].to_numpy()
    tokens = then["n_tokens"].to_numpy(float)
    kept = [
        sum(takewhile(bool, map(str.__eq__, first, second))) / max(len(second), 1)
        for first, second in zip(now["texts"], then["texts"], strict=True)
    ]
    turns = (~same).sum() / (tokens @ kept + (~same).sum() or 1)
    # NaN where the generator gives none.
    new, old = (np.nan_to_num(side["log_likelihoods"].to_numpy(float)) for side in (now, then))
    close = np.abs(new - old)[same].sum() <= 0.05 * tokens[same].sum()
    precision = release.settings.precision
    if close and turns <= _MOST_TURNS[precision]:
        return True
    coarse = precision == "bfloat16" and isinstance(release.generator, Chat)
    return bool(close and coarse and turns <= _MOST_CHAT_TURNS and not _lean(now, then, ~same))


def _lean(now: pd.DataFrame, then: pd.DataFrame, turned: np.ndarray) -> bool:
    """Whether the samples that turned became likelier or longer, or the opposite.

    If only rounding differs, either of a pair could as well have been the other.
    """
    from scipy.stats import wilcoxon  # slow to import, and seldom needed

    columns = ["log_likelihoods", "n_tokens"]
    sides = (side[columns].to_numpy(float)[turned].T for side in (now, then))
    new, old = (np.array([sums / np.maximum(counts, 1), counts]) for sums, counts in sides)
    return any(change.any() and wilcoxon(change).pvalue < _LEANING_LEVEL for change in new - old)


def _same_labels(models: Models, probes: pd.DataFrame) -> bool:
    differ = models.label(probes["texts"]) != stacked(probes, "labels")
    return not differ.size or differ.mean() < 0.005


def _same_entailment(models: Models, probes: pd.DataFrame) -> bool:
    size = models.release.settings.n_samples
    few = min(size, _NLI_SAMPLES)
    then = stacked(probes, "logits").reshape(-1, size, size, 3)[:, :few, :few]
    now = np.reshape(models.compare([texts[:few] for texts in probes["texts"]]), then.shape)
    return bool(np.abs(softmax(now, axis=-1) - softmax(then, axis=-1)).mean() < 0.01)


def _installation(release: Release, device: str) -> str:
    has_networks = any(part.is_dir() for part in release.folder.iterdir())
    hardware = _processor(device) if has_networks else ""
    return content_key(
        release.name, hardware, *installed_versions().values(), package_stamp()
    ).hex()


def _processor(device: str) -> str:
    import torch

    from calibrant.models.runtime import pick_device

    where = pick_device(device)
    if where.type == "cuda":
        return torch.cuda.get_device_name(where)
    return torch.backends.cpu.get_cpu_capability()


def _changed(step: str, release: Release) -> InputError:
    fault = f"{step} does not give what it gave at calibration"
    if not release.files:
        return InputError(f"{fault}, so nothing was released. `dvc repro --force` runs it anew.")
    now = installed_versions()
    older = [f"{name}=={then}" for name, then in release.versions.items() if now.get(name) != then]
    return InputError(
        f"release {release.name} is refused: {fault}. "
        + (f"Install {' '.join(older)} again, or make" if older else "Make")
        + " a new release with this installation."
    )
