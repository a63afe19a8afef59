"""The uncertainty features, beside a loop over studies that calls `rouge-score` and NumPy.

    python benchmarks/features.py OPENI_LABELS_CSV

Samples are real reports, drawn at random; NLI logits and likelihoods are generated.
"""

import argparse
import time
from itertools import combinations

import numpy as np
import pandas as pd
from rouge_score.rouge_scorer import RougeScorer
from rouge_score.tokenizers import DefaultTokenizer
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax

from calibrant import uncertainty_features
from calibrant.lexical import words

SCORER, TOKENIZER = RougeScorer(["rougeL"]), DefaultTokenizer()


def one_study(texts, logits, log_likelihoods, temperature=1.0, cutoff=0.9):
    """The definitions, written out plainly."""
    sets = [set(TOKENIZER.tokenize(text)) for text in texts]
    chances = softmax(logits / temperature, axis=2)
    similarities = {
        "Jaccard": np.array([[len(a & b) / max(len(a | b), 1) for b in sets] for a in sets]),
        "entailment": (chances[..., 0] + chances[..., 0].T) / 2,
        "contradiction": 1 - (chances[..., 2] + chances[..., 2].T) / 2,
    }
    features = {}
    for name, similarity in similarities.items():
        np.fill_diagonal(similarity, 1)
        scale = np.diag(similarity.sum(axis=1) ** -0.5)
        values, vectors = np.linalg.eigh(np.eye(len(texts)) - scale @ similarity @ scale)
        kept = vectors[:, values.round(10) < cutoff]
        features[f"EigV {name}"] = np.maximum(0, 1 - values).sum()
        features[f"Deg {name}"] = (1 - similarity[0]).sum()
        features[f"Ecc {name}"] = np.linalg.norm(kept[0] - kept.mean(axis=0))
    follows = logits[..., 0] > logits[..., 2]
    features["NumSet"], group = connected_components(follows & follows.T)
    pairs = [SCORER.score(a, b)["rougeL"].fmeasure for a, b in combinations(texts, 2)]
    features["Lexical similarity"] = np.mean(pairs)
    weights = np.bincount(group, softmax(log_likelihoods))
    features["Semantic entropy"] = -(weights * np.log(weights)).sum()
    return features


def compare(reports, studies, size, joined, rng):
    samples = [[" ".join(rng.choice(reports, joined)) for _ in range(size)] for _ in range(studies)]
    logits = 2 * rng.normal(size=(studies, size, size, 3))
    likelihoods = -10 * rng.random((studies, size))
    start = time.perf_counter()
    ours = uncertainty_features(samples, logits, likelihoods)
    middle = time.perf_counter()
    theirs = pd.DataFrame(map(one_study, samples, logits, likelihoods))
    end = time.perf_counter()
    return {
        "samples": size,
        "words": round(np.mean([len(texts[0].split()) for texts in samples])),
        "calibrant, ms a study": round(1000 * (middle - start) / studies, 3),
        "loop, ms a study": round(1000 * (end - middle) / studies, 2),
        "ratio": round((end - middle) / (middle - start), 1),
        "largest difference": f"{(ours - theirs).abs().max(axis=None):.0e}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", help="a table with a `findings` column")
    reports = pd.read_csv(parser.parse_args().labels)["findings"]
    # rouge-score drops signs such as <, so it is an oracle only for reports without them.
    reports = reports[reports.map(words) == reports.map(TOKENIZER.tokenize)].to_numpy()
    rng = np.random.default_rng(0)
    cases = [(500, 4, 1), (300, 10, 1), (50, 10, 3)]
    print(pd.DataFrame(compare(reports, *case, rng) for case in cases).to_string(index=False))


if __name__ == "__main__":
    main()
