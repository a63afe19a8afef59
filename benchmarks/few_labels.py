"""Power and FDR with few labelled questions, beside the paper's recipe and UQLM's scorers.

pip install --no-deps --target PEERS uqlm
python benchmarks/few_labels.py QUESTIONS.jsonl.gz --cache FOLDER --uqlm PEERS

Each line of the file has `greedy`, `samples` and `references`.
"""

import argparse
import gzip
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from rouge_score.rouge_scorer import RougeScorer
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from calibrant import Selector, select
from calibrant.alignment.evidence import Evidence, Labelled
from calibrant.alignment.sampled_texts import unlearned_scores
from calibrant.alignment.study import PAPERS_METHOD, Trial
from calibrant.alignment.uncertainty import lexical_features, nli_features
from calibrant.annotators import ANNOTATORS
from calibrant.conformal.selection.bh import Selection
from calibrant.conformal.selection.summary import outcome
from calibrant.lexical import words

NLI = "cross-encoder/nli-deberta-v3-xsmall"
BATCH = 500

Method = Callable[[np.ndarray, np.ndarray, int], Selection]  # of labelled rows, new rows, a seed


def read_questions(path: Path, most: int | None = None) -> list[dict]:
    """All questions, or a fixed random subset."""
    with gzip.open(path) as file:
        rows = [json.loads(line) for line in file]
    return [rows[at] for at in np.sort(np.random.default_rng(0).permutation(len(rows))[:most])]


def nli_logits(texts: list[list[str]], cache: Path) -> tuple[np.ndarray, float]:
    """(questions, premise, hypothesis, 3), and the seconds of CPU that they took."""
    if not cache.exists():
        from calibrant.alignment.entailment import Comparing
        from calibrant.models.hub import locate
        from calibrant.shards.job import InMemory

        job, run = Comparing(locate(NLI), "cpu", "bfloat16"), InMemory()
        list(job.logits(lambda: [["Load", "the model"]], run))
        start = time.process_time()
        logits = [matrix for matrix, _ in job.logits(lambda: texts, run)]
        np.savez(cache, logits=logits, seconds=time.process_time() - start)
    with np.load(cache) as stored:
        return stored["logits"], float(stored["seconds"])


def verdicts(questions: list[dict]) -> np.ndarray:
    """The paper's criterion, by rouge-score itself."""
    scorer = RougeScorer(["rougeL"])
    best = (scorer.score_multi(row["references"], row["greedy"])["rougeL"] for row in questions)
    return np.array([score.fmeasure >= 0.3 for score in best])


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def default(texts: list[list[str]], aligned: np.ndarray) -> tuple[Method, float]:
    """`Selector` itself, as `select_drafts` calls it."""

    def method(known: np.ndarray, new: np.ndarray, seed: int) -> Selection:
        selector = Selector().fit([texts[at] for at in known], aligned[known])
        return selector.select([texts[at] for at in new])

    selector = Selector().fit(texts[:100], aligned[:100])
    return method, timed(lambda: selector.score_samples(texts))[1]


def papers(texts: list[list[str]], aligned: np.ndarray, logits: np.ndarray) -> tuple[Method, float]:
    """Its 12 features and logistic regression; 20% tune, 50% train and 30% calibrate."""
    first = np.zeros(len(texts), int)
    columns, seconds = timed(
        lambda: (
            lexical_features([list(map(words, some)) for some in texts], first)
            | nli_features(logits, np.full(logits.shape[:2], np.nan), first)
        )
    )
    values, nothing = np.column_stack(list(columns.values())).round(7), np.zeros((len(texts), 0))
    places = {name: at for at, name in enumerate(columns)}
    evidence = Evidence(ANNOTATORS["none"], places, values, nothing, first > 0, nothing)
    studies = Labelled(evidence, nothing, aligned, aligned, np.arange(len(texts)))

    def method(known: np.ndarray, new: np.ndarray, seed: int) -> Selection:
        parts = [*np.split(known, [len(known) // 5, len(known) * 7 // 10]), new]
        scores = Trial(PAPERS_METHOD, *map(studies.take, parts), seed).learned("logistic")
        return select(scores[0], aligned[parts[2]], scores[1], break_ties=seed)

    return method, seconds


def fixed(scores: Any, aligned: np.ndarray) -> Method:
    """All rows calibrate, and ties are ordered at random: the best use of a given score."""
    scores = np.asarray(scores, float).round(9)
    return lambda known, new, seed: select(
        scores[known], aligned[known], scores[new], break_ties=seed
    )


def uqlm_scores(
    folder: Path, texts: list[list[str]], logits: np.ndarray, nli_seconds: float
) -> Iterator[tuple[str, Any, float]]:
    """UQLM's own scorers. Its NLI class is handed the stored logits in place of a model, and is
    charged for the pairs that it asks for, at calibrant's time a pair."""
    for name in ("uqlm", "uqlm.black_box", "uqlm.nli", "uqlm.utils"):
        sys.modules[name] = ModuleType(name)  # Their __init__ files import LangChain and more.
        sys.modules[name].__path__ = [str(folder.joinpath(*name.split(".")))]
    from uqlm.black_box.consistency import ConsistencyScorer
    from uqlm.black_box.match import MatchScorer
    from uqlm.nli.cluster import SemanticClusterer
    from uqlm.nli.entropy_utils import compute_semantic_entropy
    from uqlm.nli.nli import NLI as PeersNli

    chances = {
        (premise, hypothesis): matrix[row, column, ::-1]
        for some, matrix in zip(texts, softmax(logits, axis=-1), strict=True)
        for row, premise in enumerate(some)
        for column, hypothesis in enumerate(some)
    }
    pair_seconds = nli_seconds / sum(premise != hypothesis for premise, hypothesis in chances)

    class Stored(PeersNli):
        def __init__(self) -> None:
            self.label_mapping = ["contradiction", "neutral", "entailment"]
            self.probabilities = {}

        def predict_batch(self, pairs: list[tuple[str, str]]) -> np.ndarray:
            return np.array([chances[pair] for pair in pairs])

    def with_nli(work: Callable[[Stored], Any]) -> tuple[Any, float]:
        nli = Stored()
        result, seconds = timed(lambda: work(nli))
        return result, seconds + pair_seconds * len(nli.probabilities)

    def negentropy(nli: Stored) -> list[float]:
        cluster, alike = SemanticClusterer(nli).evaluate, [1 / len(texts[0])] * len(texts[0])
        return [-compute_semantic_entropy(cluster(some, None, alike)[2]) for some in texts]

    given = [some[0] for some in texts], [some[1:] for some in texts]
    yield "exact match", *timed(lambda: MatchScorer().evaluate(*given))
    results, seconds = with_nli(lambda nli: ConsistencyScorer(nli=nli).evaluate(*given))
    yield from ((name, results[name], seconds) for name in ("noncontradiction", "entailment"))
    yield "semantic negentropy", *with_nli(negentropy)


def measure(method: Method, aligned: np.ndarray, labelled: int, args: Any) -> dict[str, float]:
    """Means over splits, which are the same for every method."""
    outcomes = []
    for seed in range(args.splits):
        rows = np.random.default_rng([labelled, seed]).permutation(len(aligned))
        new = rows[labelled : labelled + BATCH]
        outcomes.append(outcome(method(rows[:labelled], new, seed).at(args.alpha), aligned[new]))
    table = pd.DataFrame(outcomes)[["power", "fdr"]]
    return {**table.mean(), **table.sem().add_suffix(" se")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path)
    parser.add_argument("--alpha", type=float, default=0.1)
    parser.add_argument("--labelled", type=int, nargs="+", default=[100, 500])
    parser.add_argument("--splits", type=int, default=200)
    parser.add_argument("--most", type=int, help="use a fixed random subset of so many questions")
    parser.add_argument("--cache", type=Path, help="a folder for NLI logits; without it, no NLI")
    parser.add_argument("--uqlm", type=Path, help="where UQLM is installed; needs --cache")
    args = parser.parse_args()
    questions = read_questions(args.questions, args.most)
    texts, aligned = [[row["greedy"], *row["samples"]] for row in questions], verdicts(questions)
    methods = {"calibrant": default(texts, aligned)}
    if args.cache:
        name = f"{args.questions.name.partition('.')[0]}.{len(texts)}.nli.npz"
        logits, nli_seconds = nli_logits(texts, args.cache / name)
        method, seconds = papers(texts, aligned, logits)
        methods["the paper's recipe, with NLI"] = method, seconds + nli_seconds
        tokens = [list(map(words, some)) for some in texts]
        scores, seconds = timed(lambda: unlearned_scores(tokens, logits))
        methods["calibrant, with NLI"] = fixed(scores, aligned), seconds + nli_seconds
        peers = uqlm_scores(args.uqlm, texts, logits, nli_seconds) if args.uqlm else ()
        methods |= {f"UQLM {name}": (fixed(one, aligned), spent) for name, one, spent in peers}
    rows = [
        {"method": name, "labelled": labelled, "ms": 1000 * seconds / len(texts)}
        | measure(method, aligned, labelled, args)
        for name, (method, seconds) in methods.items()
        for labelled in args.labelled
    ]
    print(f"{len(texts):,} questions, {aligned.mean():.0%} aligned. ms: CPU time a question.")
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
