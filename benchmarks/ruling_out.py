"""How often each finding is missed and ruled out on Open-i, by the image alone.

    python benchmarks/ruling_out.py OPENI_FOLDER [--embeddings FILE.npz]

No generator is trained: a frozen DINOv2-small and the image score give each finding's chance, and
the collection's coding gives the truth. Each round splits the patients anew.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from calibrant.alignment.image_score import ImageScore
from calibrant.annotators import CHEST
from calibrant.cohorts.ingest import ingest
from calibrant.cohorts.read import index_cohort
from calibrant.cohorts.store import stream_images
from calibrant.conditions import CONDITIONS, reported
from calibrant.live.image_gate import pictures
from calibrant.live.ruling_out import FINDINGS, RulingOut

SIDE, ALPHA, TEACHINGS, ROUNDS = 224, 0.1, 4, 50
TEACHES, CALIBRATES = 0.4, 0.4  # shares of the patients; the others are new


def embed(folder):
    from calibrant.models.hub import locate
    from calibrant.models.image_encoder import ImageEncoder

    with tempfile.TemporaryDirectory() as name:
        out = Path(name)
        studies = ingest(index_cohort([folder]), out / "a", SIDE, out / "b", out / "c").studies
        images = dict(stream_images(out / "a", studies["study_id"]))
    encoder = ImageEncoder(locate("facebook/dinov2-small"), SIDE, "cpu", "bfloat16")
    vectors = encoder.encode(list(pictures([images[study] for study in studies["study_id"]])))
    return {
        "embeddings": vectors.reshape(len(studies), -1),
        "labels": studies[list(CONDITIONS)].to_numpy(np.int8),
        "labelled": studies["labelled"].to_numpy(bool),
    }


def rounds(embeddings, labels):
    """Open-i has one study for each patient."""
    rng, present = np.random.default_rng(0), reported(labels)[:, :-1]
    for seed in range(TEACHINGS):
        taught, rest = np.split(rng.permutation(len(labels)), [int(TEACHES * len(labels))])
        score, _ = ImageScore.fit(embeddings[taught], CHEST.targets(labels[taught]), taught, seed)
        studies = pd.DataFrame(0, range(len(labels)), CONDITIONS).assign(
            patient=range(len(labels)),
            score=0.0,
            chances=list(expit(score.seen(embeddings))),
            references=list(labels),
        )
        for _ in range(ROUNDS):
            known, new = np.split(rng.permutation(rest), [int(CALIBRATES * len(labels))])
            out = ~RulingOut.fit(studies.iloc[known], ALPHA, 1, []).not_ruled_out(studies.iloc[new])
            yield (
                present[known].sum(0),
                present[new].sum(0),
                (out & present[new]).sum(0),
                out.mean(0),
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--embeddings", type=Path, help="keeps them for the next run")
    args = parser.parse_args()
    if args.embeddings and args.embeddings.exists():
        data = np.load(args.embeddings)
    else:
        data = embed(args.folder)
        if args.embeddings:
            np.savez(args.embeddings, **data)
    embeddings, labels = data["embeddings"][data["labelled"]], data["labels"][data["labelled"]]
    known, new, missed, out = np.mean(list(rounds(embeddings, labels)), axis=0)
    table = {
        "studies": reported(labels)[:, :-1].sum(axis=0),
        "in calibration": known,
        "missed %": 100 * missed / new,
        "ruled out %": 100 * out,
    }
    print(f"{len(labels):,} coded studies; {out.sum():.1f} of {len(out)} findings are ruled out.")
    print(pd.DataFrame(table, FINDINGS).round(1).to_string())


if __name__ == "__main__":
    main()
