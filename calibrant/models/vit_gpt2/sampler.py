"""The decoding loop."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from calibrant.models.dense import FrozenLinear, freeze_linears
from calibrant.models.sampling.settings import Sampling
from calibrant.models.sampling.tokens import Draws
from calibrant.models.vit_gpt2.attention import ImageAttention, Memory, TextAttention
from calibrant.models.vit_gpt2.head import choose_head
from calibrant.models.vit_gpt2.network import TANH_GELU, Network, decode

# Logits are worked on in pieces: on a CPU, pieces that the allocator reuses without page faults.
LOGITS_AT_ONCE = {"cpu": 7 * 2**20, "cuda": 2**28}


class SigmoidGelu(nn.Module):
    """GPT-2's GELU, by (1 + tanh(u)) / 2 = sigmoid(2u). With AVX2, tanh is several times slower."""

    def forward(self, rows: Tensor) -> Tensor:
        slope = math.sqrt(8 / math.pi)
        gates = torch.addcmul(rows.new_tensor(slope), rows, rows, value=0.044715 * slope)
        return gates.mul_(rows).sigmoid_().mul_(rows)


class Sampler:
    """Takes the network's decoder over: its layers are converted for inference in place."""

    def __init__(self, network: Network, dtype: torch.dtype) -> None:
        self.device, self.memory = network.device, Memory(dtype, network.device)
        self.grouped = self.device.type != "cpu"
        self.start_token, self.end_tokens = network.start_token, network.end_tokens
        decoder = network.model.decoder
        self.gpt2 = decoder.transformer
        head = decoder.lm_head.weight
        self.head = choose_head(head, self.gpt2.ln_f.weight, dtype)
        self.rows_at_once = max(1, LOGITS_AT_ONCE.get(self.device.type, 2**24) // len(head))
        if self.gpt2.config.activation_function in TANH_GELU:
            for block in self.gpt2.h:
                if self.device.type == "cpu" and dtype == torch.float32:
                    block.mlp.act = SigmoidGelu()
                else:
                    block.mlp.c_fc = FrozenLinear.of(block.mlp.c_fc, dtype, gelu="tanh")
                    block.mlp.act = nn.Identity()
        freeze_linears(self.gpt2, dtype)

    @torch.inference_mode()
    def draw(self, states: Tensor, uniforms: np.ndarray, sampling: Sampling) -> Draws:
        """Sample from image `states` (studies, patches, width).

        `uniforms` (studies, samples, max_tokens) is the only source of chance. Samples of a study
        that agree so far are computed once, in the row of the first of them, their leader.
        """
        studies, samples, max_tokens = uniforms.shape
        rows = studies * samples
        to_image = ImageAttention(self.gpt2, states, samples, self.memory, self.grouped)
        to_text = TextAttention(self.gpt2, rows, max_tokens, self.memory)
        tokens = np.zeros((rows, max_tokens), dtype=np.int64)
        lengths, log_likelihoods = np.zeros(rows, dtype=np.int64), np.zeros(rows)
        unfinished = np.arange(rows)
        leaders = unfinished // samples * samples

        for position in range(max_tokens):
            live, among_live = np.unique(leaders, return_inverse=True)
            last = tokens[live, position - 1] if position else np.full(studies, self.start_token)
            to_image.advance(live)
            to_text.advance(live, unfinished, position)
            given, at = self._tensor(last), self._tensor([position])
            hidden = decode(self.gpt2, given, at, to_text, to_image)
            chances = self._tensor(uniforms[live // samples, :, position])
            picks, log_chances = self._pick(hidden, chances, sampling)

            own = among_live, unfinished % samples
            tokens[unfinished, position] = picks[own]
            log_likelihoods[unfinished] += log_chances[own]
            lengths[unfinished] += 1
            going = np.isin(picks[own], self.end_tokens, invert=True)
            unfinished, leaders = unfinished[going], leaders[going]
            if not len(unfinished):
                break
            leaders = self._regroup(unfinished, leaders, picks[own][going], to_text)
        finished = np.isin(range(rows), unfinished, invert=True)
        return Draws(tokens, lengths, log_likelihoods, finished)

    def _pick(
        self, hidden: Tensor, uniforms: Tensor, sampling: Sampling
    ) -> tuple[np.ndarray, np.ndarray]:
        """The token that each of `uniforms` (rows, samples) selects, and its log-probability."""
        pieces = -(-len(hidden) // self.rows_at_once)
        pairs = zip(hidden.chunk(pieces), uniforms.chunk(pieces), strict=True)
        picks, log_chances = zip(*(self.head.pick(*pair, sampling) for pair in pairs), strict=True)
        return torch.cat(picks).cpu().numpy(), torch.cat(log_chances).cpu().numpy()

    def _regroup(
        self, rows: np.ndarray, leaders: np.ndarray, picks: np.ndarray, to_text: TextAttention
    ) -> np.ndarray:
        """The rows' leaders after this token. A new leader gets a copy of its old one's past."""
        _, first, group = np.unique(leaders << 32 | picks, return_index=True, return_inverse=True)
        for new in first[rows[first] != leaders[first]]:
            to_text.fork(leaders[new], rows[new])
        return rows[first][group]

    def _tensor(self, values: np.ndarray | list[int]) -> Tensor:
        return torch.as_tensor(values, device=self.device)
