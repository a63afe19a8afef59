"""From hidden states to the tokens that are drawn: over a quarter of GPT-2's arithmetic."""

from functools import cached_property

import torch
from torch import Tensor

from calibrant.models.dense import FrozenLinear, Int8Linear, dot_products, quantised
from calibrant.models.sampling.settings import Sampling
from calibrant.models.sampling.tokens import pick_tokens

LARGE_VOCABULARY = 2**14
SHORTLIST = 128  # tokens whose logits are computed exactly
LOUD_COLUMNS = 16  # of the hidden state, which are kept out of the int8 product
TOKENS_AT_ONCE = 8192
SAFE_GAP = 6  # in standard deviations of a rough logit's error


class Head:
    """Computes every token's logit."""

    def __init__(self, weight: Tensor, dtype: torch.dtype) -> None:
        self.weight, self.dtype = weight.detach(), dtype

    @cached_property
    def logits(self) -> FrozenLinear:
        # Softmax ignores a common shift. GPT-2's logits lie near -100, where bfloat16 moves in
        # steps of 0.5; without the mean embedding they lie around 0.
        return FrozenLinear(self.weight - self.weight.mean(0), None, self.dtype)

    def pick(self, hidden: Tensor, uniforms: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor]:
        """The token that each of `uniforms` (rows, samples) selects, and its log-probability."""
        logits = self.logits(hidden)
        picks = pick_tokens(logits, uniforms, sampling)
        return picks, logits.log_softmax(-1).gather(1, picks).float()


class ShortlistHead(Head):
    """Ranks the vocabulary in int8, and computes the best tokens' logits again in float32.

    So the draws are those of float32. The other tokens' rough logits count only towards the sum
    that turns a logit into a log-probability.
    """

    def __init__(self, weight: Tensor, gains: Tensor) -> None:
        """`gains` are the last normalisation's. A few are so large as to drown the rest in int8."""
        super().__init__(weight, torch.float32)
        self.mean = self.weight.mean(0)
        self.loud = gains.abs().topk(LOUD_COLUMNS).indices
        self.loud_weight = (self.weight[:, self.loud] - self.mean[self.loud]).T.contiguous()
        self.blocks = [
            Int8Linear((block - self.mean).index_fill_(1, self.loud, 0))
            for block in self.weight.split(TOKENS_AT_ONCE)
        ]

    def pick(self, hidden: Tensor, uniforms: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor]:
        top_k = sampling.top_k if sampling.temperature else 1
        if top_k is None or top_k > SHORTLIST // 2:
            return super().pick(hidden, uniforms, sampling)
        logits = self._rough_logits(hidden)
        rough, shortlist = _largest(logits, SHORTLIST)
        exact = dot_products(hidden, self.weight, shortlist) - (hidden @ self.mean)[:, None]
        places = pick_tokens(exact, uniforms, sampling)
        picks = shortlist.gather(1, places)
        log_chances = logits.scatter_(1, shortlist, exact).log_softmax(-1).gather(1, picks)

        # A token left out could be among the top k only if its error spanned this gap.
        gap = exact.topk(top_k).values[:, -1] - rough.amin(1)
        doubtful = ~(gap > SAFE_GAP * (rough - exact).square().mean(1).sqrt())
        if doubtful.any():
            again = super().pick(hidden[doubtful], uniforms[doubtful], sampling)
            picks[doubtful], log_chances[doubtful] = again
        return picks, log_chances

    def _rough_logits(self, hidden: Tensor) -> Tensor:
        whole, steps = quantised(hidden.index_fill(1, self.loud, 0), 127)
        levels = whole.add_(Int8Linear.ZERO).to(torch.uint8)
        logits = hidden.new_empty(len(hidden), len(self.weight))
        for block, part in zip(self.blocks, logits.split(TOKENS_AT_ONCE, 1), strict=True):
            torch.mul(block(levels), steps, out=part)
        return logits.addmm_(hidden[:, self.loud], self.loud_weight)


def choose_head(weight: Tensor, gains: Tensor, dtype: torch.dtype) -> Head:
    on_x86 = weight.is_cpu and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if on_x86 and dtype == torch.float32 and len(weight) >= LARGE_VOCABULARY:
        return ShortlistHead(weight, gains)
    return Head(weight, dtype)


def _largest(logits: Tensor, count: int, group: int = 16) -> tuple[Tensor, Tensor]:
    """An unsorted `topk`, but faster: the best tokens lie in the groups with the best maxima."""
    rows, vocabulary = logits.shape
    groups = vocabulary // group
    maxima = logits[:, : group * groups].unflatten(1, (group, groups)).amax(1)
    members = maxima.topk(count, sorted=False).indices[..., None] + torch.arange(group) * groups
    ungrouped = torch.arange(group * groups, vocabulary).expand(rows, -1)
    tokens = torch.cat([members.flatten(1), ungrouped], 1)
    best, places = logits.gather(1, tokens).topk(count, sorted=False)
    return best, tokens.gather(1, places)
