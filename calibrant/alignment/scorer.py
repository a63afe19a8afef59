"""All that is learned before calibration: tuned settings, the probe and the predictor."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from calibrant.alignment.drafts import FAMILIES, PLAIN_CONSENSUS, Drafting
from calibrant.alignment.evidence import DRAFT_COLUMNS, Evidence, Labelled, Samples, stacked
from calibrant.alignment.gates import Phrasing
from calibrant.alignment.image_score import ImageScore, Sight
from calibrant.alignment.predictors import (
    UNLEARNED,
    Logistic,
    Predictor,
    auc,
    fit_predictor,
    predictor_from_json,
)
from calibrant.alignment.probe import COUNTS, MATCH, NORMAL_IMAGE, Probe
from calibrant.alignment.uncertainty import AGREEMENT, LENGTH_WEIGHT, feature_of
from calibrant.errors import InputError
from calibrant.io.artifacts import read_versioned, write_json

BLOCK, SAMPLED_BLOCK = 5000, 256  # studies
# The image score has learned from many more labels than there are verdicts. It bears only this
# share of the penalty, so that the noise in weaker features doesn't blur its ranking.
TRUSTED = {NORMAL_IMAGE: 1 / 500}
# Where only the labelled studies can teach the image score, learning pays much sooner.
LEARN_IMAGES_FROM = 150
# Log odds of alignment, fixed beforehand. The image score is a chance, and 4 turns a change in a
# chance near one half into log odds.
FIXED_WEIGHTS = {
    AGREEMENT: 1.0,
    "Aligned with samples": 1.0,
    "Length": LENGTH_WEIGHT,
    MATCH: 1.0,
    NORMAL_IMAGE: 4.0,
}


@dataclass(frozen=True)
class Inputs:
    """How evidence becomes the predictor's features."""

    columns: list[str]  # one for each feature, at its tuned settings
    probe: Probe | None
    probed: list[str]  # the probe's features that are used

    @classmethod
    def fit(
        cls, families: Collection[str], tuning: Labelled, training: Labelled, sight: Sight
    ) -> tuple["Inputs", np.ndarray]:
        """Also returns the training studies' features. Without tuning studies, those tune too."""
        wanted = [
            name for family, names in FAMILIES.items() if family in families for name in names
        ]
        columns = tuned_columns(wanted, tuning if len(tuning) else training)
        features = training.evidence.features(columns)
        if not ({"conditions", "image"} & set(families) and training.references.shape[1]):
            return cls(columns, None, []), features
        probe, probed = Probe.fit(training, sight if "image" in families else sight.blind())
        return cls(columns, probe, list(probed)), np.column_stack([features, *probed.values()])

    @property
    def names(self) -> list[str]:
        return [*map(feature_of, self.columns), *self.probed]

    def fit_predictor(
        self, name: str, features: np.ndarray, training: Labelled, seed: int
    ) -> Predictor:
        shrinkage = np.array([TRUSTED.get(feature, 1) for feature in self.names])
        return fit_predictor(name, features, training.aligned, training.patients, seed, shrinkage)

    def features(self, evidence: Evidence) -> np.ndarray:
        features = evidence.features(self.columns)
        if self.probe is None:
            return features
        if (length := len(self.probe.image.center)) > evidence.embeddings.shape[1]:
            raise InputError(
                f"the predictor was fitted on image embeddings of length {length}, "
                f"not {evidence.embeddings.shape[1]}"
            )
        probed = self.probe.features(evidence)
        return np.column_stack([features, *(probed[name] for name in self.probed)])


@dataclass(frozen=True)
class Scorer:
    drafting: Drafting
    inputs: Inputs
    predictor: Predictor

    def score(self, evidence: Evidence) -> np.ndarray:
        scores = np.empty(len(evidence.barred))
        for rows in np.array_split(np.arange(len(scores)), len(scores) // BLOCK + 1):
            scores[rows] = self.predictor.predict(self.inputs.features(evidence.take(rows)))
        return evidence.gated(scores)

    def chances(self, evidence: Evidence) -> np.ndarray:
        """(n, k): that the reference reports each condition. Without a probe, the samples' votes.

        Rounded, so that equal evidence gives equal chances in any batch.
        """
        probe = self.inputs.probe
        chances = probe.chances(evidence) if probe else evidence.features(evidence.annotator.votes)
        return chances.round(9)

    def score_samples(self, studies: pd.DataFrame) -> pd.DataFrame:
        """Each study's draft, gate, labels, score and chances, from `embedding` and `Samples`."""
        annotator, parts = self.drafting.annotator, []
        for start in range(0, len(studies), SAMPLED_BLOCK):
            some = studies.iloc[start : start + SAMPLED_BLOCK]
            drafts = self.drafting.describe(Samples.of(some))
            evidence = Evidence.of(drafts, annotator, stacked(some, "embedding"))
            scored = {"score": self.score(evidence), "chances": list(self.chances(evidence))}
            parts.append(drafts[[*DRAFT_COLUMNS, *annotator.columns]].assign(**scored))
        return pd.concat(parts).set_index(studies.index)

    def save(self, path: Path) -> None:
        stored = {
            "drafting": self.drafting.to_json(),
            "columns": self.inputs.columns,
            "probed": self.inputs.probed,
            "probe": self.inputs.probe and self.inputs.probe.to_json(),
            "predictor": self.predictor.to_json(),
        }
        write_json(stored, path, "scorer")

    @classmethod
    def load(cls, path: Path) -> "Scorer":
        stored, version = read_versioned(path, "scorer")
        drafting = stored["drafting"]
        if version < 2:  # calibrated without these, so it goes on deciding without them
            drafting["criterion"]["invent_no_pathology"] = False
            drafting["choice"] = drafting["choice"].replace("consensus", PLAIN_CONSENSUS)
            drafting["a_to_z"] = True
            stored["probed"] = list(COUNTS) if stored["probe"] else []
            stored["phrasing"] = Phrasing().to_json()
        if version < 3:
            drafting["criterion"]["kind"] = "findings"
            drafting |= {"annotator": "conditions", "phrasing": stored["phrasing"]}
        probe = stored["probe"] and Probe.from_json(stored["probe"])
        return cls(
            Drafting.from_json(drafting),
            Inputs(stored["columns"], probe, stored["probed"]),
            predictor_from_json(stored["predictor"]),
        )


def fewest_to_learn(
    learn_from: int, families: Collection[str], evidence: Evidence, taught: ImageScore | None
) -> int:
    """How many labelled studies it takes to learn a score. No verdict has a say in it."""
    untaught = (
        "image" in families and evidence.embeddings.size and evidence.labels.size and not taught
    )
    return min(learn_from, LEARN_IMAGES_FROM) if untaught else learn_from


def unlearned_score(families: Collection[str], sight: Sight) -> tuple[Inputs, Predictor]:
    """A score that takes no verdicts, so that every labelled study can calibrate."""
    inputs = Inputs([AGREEMENT, "Aligned with samples", "Length"], None, [])
    if {"conditions", "image"} & set(families) and sight.seen.shape[1]:
        probe = Probe.unlearned((sight if "image" in families else sight.blind()).image)
        inputs = Inputs(inputs.columns, probe, [MATCH, NORMAL_IMAGE])
    weights = np.array([FIXED_WEIGHTS[name] for name in inputs.names])
    return inputs, Logistic(weights, -1.0, UNLEARNED)


def tuned_columns(features: Collection[str], studies: Labelled) -> list[str]:
    """For each feature, the temperature and cutoff at which it alone best ranks these studies.

    Features that weren't computed, such as those of NLI when it is off, are left out.
    """
    columns = [column for column in studies.evidence.columns if feature_of(column) in features]
    merit = np.abs(auc(studies.evidence.features(columns), studies.aligned) - 0.5)
    best: dict[str, str] = {}
    for at in np.argsort(-merit, kind="stable"):
        best.setdefault(feature_of(columns[at]), columns[at])
    return [best[feature] for feature in features if feature in best]


def importance(scorer: Scorer, studies: Labelled, seed: int) -> dict[str, float]:
    """How far the AUC on these studies falls when one feature is shuffled."""
    rng = np.random.default_rng(seed)
    studies = studies.unbarred()
    studies = studies.take(rng.permutation(len(studies))[:BLOCK])
    features = scorer.inputs.features(studies.evidence)
    whole = auc(scorer.predictor.predict(features), studies.aligned)
    falls = {}
    for at, name in enumerate(scorer.inputs.names):
        shuffled, aucs = features.copy(), []
        for _ in range(5):
            rng.shuffle(shuffled[:, at])
            aucs.append(auc(scorer.predictor.predict(shuffled), studies.aligned))
        falls[name] = float(whole - np.mean(aucs))
    return falls
