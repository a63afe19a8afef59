"""The softmax mass at and after each rank, exact at any temperature.

A cumulative sum saturates at 1, and the remaining mass underflows once gap / T passes 745. So each
tail is held as a multiple of its own first term, which lies between 1 and the number of classes:

    tail[r] = sum over j >= r of exp(-(gap[j] - gap[r]) / T)

Only the first rank of each chunk is tabled. The other ranks are filled in for the one chunk of a
row that a caller asks for, so a row costs one exp per class and no sequential pass.
"""

from typing import NamedTuple

import numpy as np

from calibrant.conformal.sets.blocks import Block, softmax_weights


class Positions(NamedTuple):
    """Some places in each row's order, as arrays that broadcast to (places, rows)."""

    ranks: np.ndarray  # from 1
    gaps: np.ndarray  # divided by the temperature
    tails: np.ndarray


class Tails:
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
