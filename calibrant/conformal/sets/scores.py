"""APS, RAPS, SAPS and LAC. The lower a class's score, the sooner it joins the set.

Each is computed as an increasing function of the published score, chosen so that it doesn't
saturate: the sets are those of exact arithmetic. Classes with equal logits share the last of
their ranks, so they join a set together. Where sets may not be empty, the top class scores minus
infinity, in calibration too: adding it to the sets afterwards would over-cover.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from calibrant.conformal.sets.blocks import MAX_GAP, TOP_GAP, Block, log_norms, softmax_weights

# What a rank costs. RAPS's is the ConfTS paper's, with k_reg = 1.
PENALTIES = {"lac": 0.0, "aps": 0.0, "raps": 0.001, "saps": 0.2}
TEMPERATURE_LIMITS = (1e-6, 1e6)


@dataclass(frozen=True)
class Score:
    name: str
    temperature: float
    penalty: float
    allow_empty: bool

    def on(self, block: Block) -> "LacScores | RankedScores":
        return next(each_on([self], block))


def each_on(scores: Iterable[Score], block: Block) -> Iterator["LacScores | RankedScores"]:
    """Several scores of one block. Neighbours of equal temperature share their tails."""
    tails = None
    for score in scores:
        if score.name == "lac":
            yield LacScores(score, block)
            continue
        if tails is None or tails.temperature != score.temperature:
            tails = Tails(block, score.temperature)
        yield RankedScores(score, tails)


class LacScores:
    """1 - p (Sadinle et al., 2019), as -T log p. It needs no sorting."""

    def __init__(self, score: Score, block: Block) -> None:
        self.block, self.score = block, score
        self.offsets = log_norms(block.lags, score.temperature)  # (rows,): the top class's score

    def of_labels(self) -> np.ndarray:
        block = self.block
        if self.score.allow_empty:
            return self.of_all()[block.index, block.labels].astype(np.float64)
        gaps = block.true_gaps()
        return np.where(gaps < TOP_GAP, -np.inf, gaps + self.offsets).astype(np.float64)

    def sets(self, threshold: float) -> np.ndarray:
        limit, lags = np.float32(threshold), self.block.lags
        if self.score.allow_empty or limit >= MAX_GAP:
            return self.of_all() <= limit
        sets = self.offsets[:, None] - lags <= limit
        if len(top_only := np.flatnonzero(self.offsets + TOP_GAP > limit)):
            sets[top_only] |= lags[top_only] > -TOP_GAP
        return sets

    def of_all(self) -> np.ndarray:
        block, temperature = self.block, self.score.temperature
        scores: np.ndarray = block.gaps + self.offsets[:, None]
        if not self.score.allow_empty:
            np.copyto(scores, -np.inf, where=block.gaps < TOP_GAP)
            return scores
        # A confident top class rounds to p = 1. Past one half, its log-odds keep the order.
        others = block.gaps.copy()
        others[block.index, block.top] = np.inf
        second = others.min(axis=1)
        rest = np.einsum("ij->i", softmax_weights(others - second[:, None], temperature))
        odds = np.float32(temperature) * np.log(rest) - second
        scores[block.index[odds < 0], block.top[odds < 0]] = odds[odds < 0]
        return scores


class Positions(NamedTuple):
    """Some places in each row's order, as arrays that broadcast to (places, rows)."""

    ranks: np.ndarray  # from 1
    gaps: np.ndarray  # divided by the temperature
    tails: np.ndarray


class Tails:
    """The softmax mass at and after each rank, exact at any temperature.

    A cumulative sum saturates at 1, and the remaining mass underflows once gap / T passes 745. So
    a tail is held as a multiple of its own first term, between 1 and the number of classes:

        tail[r] = sum over j >= r of exp(-(gap[j] - gap[r]) / T)

    Only the first rank of each chunk is tabled. The other ranks are filled in for the one chunk of
    a row that a caller asks for, so a row costs one exp per class and no sequential pass.
    """

    def __init__(self, block: Block, temperature: float) -> None:
        self.block, self.temperature = block, temperature
        _, n_chunks, self.width = block.chunks.shape
        gaps = self._scaled(block.chunks[:, :, 0])
        masses = np.einsum("ijk->ij", softmax_weights(block.within_chunks, temperature))
        tails = _suffix_sums(gaps, masses.T.astype(np.float64, order="C"))
        self.heads = Positions(np.arange(n_chunks)[:, None] * self.width + 1, gaps, tails)
        self.log_norm = np.log(tails[0])  # (rows,): minus the log of the top probability

    def chunk(self, chunks: np.ndarray) -> Positions:
        """Every place in the given chunk of each row."""
        rows, heads = self.block.index, self.heads
        gaps = self._scaled(self.block.chunks[rows, chunks])
        masses = np.ones_like(gaps)
        if (last := len(heads.gaps) - 1) > 0:
            after = np.minimum(chunks + 1, last)
            step = np.exp(np.minimum(gaps[-1] - heads.gaps[after, rows], 0))
            masses[-1] += step * heads.tails[after, rows] * (chunks < last)
        tails = _suffix_sums(gaps, masses)
        tails[0] = heads.tails[chunks, rows]  # one place, one value, however it is reached
        return Positions(chunks * self.width + np.arange(1, self.width + 1)[:, None], gaps, tails)

    def _scaled(self, gaps: np.ndarray) -> np.ndarray:
        return np.divide(gaps.T, self.temperature, dtype=np.float64, order="C")


def _suffix_sums(gaps: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """out[r] = masses[r] + exp(gaps[r] - gaps[r + 1]) * out[r + 1], in place, by doubling."""
    decays, span = np.exp(np.maximum(gaps[:-1] - gaps[1:], -700)), 1
    while span < len(masses):
        masses[:-span] += decays * masses[span:]
        decays = decays[:-span] * decays[span:]
        span *= 2
    return masses


class RankedScores:
    """The scores that rise along a row's order, so that a set is the row's first few classes."""

    def __init__(self, score: Score, tails: Tails) -> None:
        self.score, self.tails, self.block = score, tails, tails.block

    def of_labels(self) -> np.ndarray:
        block = self.block
        chunks, offsets = np.divmod(block.ranks() - 1, self.tails.width)
        return self._at(Positions(*(at[offsets, block.index] for at in self.tails.chunk(chunks))))

    def sets(self, threshold: float) -> np.ndarray:
        chunks = (self._heads <= threshold).sum(axis=0)
        inside = (self._at(self.tails.chunk(chunks)) <= threshold).sum(axis=0)
        return self.block.first(chunks * self.tails.width + inside)

    def of_all(self) -> np.ndarray:
        block, (n_rows, n_classes) = self.block, self.block.gaps.shape
        chunks = (np.full(n_rows, chunk) for chunk in range(block.chunks.shape[1]))
        by_rank = np.concatenate([self._at(self.tails.chunk(chunk)) for chunk in chunks])
        by_rank = np.ascontiguousarray(by_rank[:n_classes].T)
        ordered = block.ordered
        by_rank[:, :-1][ordered[:, :-1] == ordered[:, 1:]] = np.inf  # ties take the last one's
        by_rank = np.minimum.accumulate(by_rank[:, ::-1], axis=1)[:, ::-1]
        scores = np.empty_like(by_rank)
        np.put_along_axis(scores, block.gaps.argsort(axis=1), by_rank, axis=1)
        return scores

    @cached_property
    def _heads(self) -> np.ndarray:
        """The first score of every chunk but the first."""
        return self._at(Positions(*(part[1:] for part in self.tails.heads)))

    def _at(self, places: Positions) -> np.ndarray:
        formula = {"aps": _aps, "raps": _raps, "saps": _saps}[self.score.name]
        scores = formula(places, self.tails.log_norm, self.block.draws, self.score.penalty)
        if not self.score.allow_empty:
            scores[places.gaps < float(TOP_GAP) / self.score.temperature] = -np.inf
        return scores


def _aps(places: Positions, log_norm: np.ndarray, draws: np.ndarray, _: float) -> np.ndarray:
    """The mass before the class plus u times its own (Romano et al., 2020), as -log(1 - that)."""
    return places.gaps + log_norm - np.log(places.tails - draws)


def _raps(places: Positions, log_norm: np.ndarray, draws: np.ndarray, cost: float) -> np.ndarray:
    """APS + cost * (rank - 1) (Angelopoulos et al., 2021), in units of the cost.

    That is rank - remaining mass / cost, but for a constant. A tiny remainder would vanish beside
    the rank, so the fraction f of a unit is stretched to 1 / (1 - log f), which keeps its order.
    """
    log_units = -_aps(places, log_norm, draws, cost) - np.log(cost)
    fraction, whole = np.modf(np.exp(np.maximum(log_units, -700)))
    log_fraction = np.where(whole > 0, np.log(np.maximum(fraction, 1e-300)), log_units)
    return places.ranks - whole - 1 / (1 - log_fraction)


def _saps(places: Positions, log_norm: np.ndarray, draws: np.ndarray, cost: float) -> np.ndarray:
    """The top probability, then a fixed cost per rank (Huang et al., 2024)."""
    top = np.exp(-log_norm)
    return np.where(places.ranks == 1, draws * top, top + (places.ranks - 2 + draws) * cost)
