"""The decoding loop, which `generate` calls once it has prepared an architecture's inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import RepetitionPenaltyLogitsProcessor
from transformers.generation.utils import MULTIMODAL_INPUTS_TO_DROP_OUTSIDE_PREFILL
from transformers.modeling_outputs import BaseModelOutput

from calibrant.models.chat.cache import reserve, seats
from calibrant.models.chat.cpu import takes_pages
from calibrant.models.chat.pages import paginate
from calibrant.models.sampling.settings import Sampling
from calibrant.models.sampling.tokens import Draws, pick_tokens


@dataclass(frozen=True)
class Decoding:
    """Samples of a study that agree so far share a row of the batch, so a prompt is read once."""

    uniforms: np.ndarray  # (studies, samples, max_tokens), the only source of chance
    sampling: Sampling
    ended: Callable[[np.ndarray], np.ndarray]  # from the samples' tokens so far

    def __call__(
        self,
        model: Any,
        input_ids: Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        **state: Any,
    ) -> Draws:
        studies, samples, max_tokens = self.uniforms.shape
        count = studies * samples
        tokens = np.zeros((count, max_tokens), np.int64)
        lengths, log_likelihoods = np.zeros(count, np.int64), np.zeros(count)
        unfinished = np.arange(count)
        rows = unfinished // samples  # of each unfinished sample
        study = np.arange(studies)  # of each row

        for rule in logits_processor:
            if isinstance(rule, RepetitionPenaltyLogitsProcessor):
                rule.prompt_ignore_length = None  # It is by row, and our padding needs no skipping.

        def tensor(values: np.ndarray) -> Tensor:
            return torch.as_tensor(values, device=input_ids.device)

        for position in range(max_tokens):
            logits, state = _forward(model, input_ids, state, first=not position)
            if not position:
                (paginate if takes_pages(model) else reserve)(state["cache"], count, max_tokens)
            # The model's own generation_config.json may ask for penalties, or bar some tokens.
            scores = logits_processor(input_ids, logits.clone()) if logits_processor else logits
            picks = pick_tokens(scores, tensor(self.uniforms[study, :, position]), self.sampling)
            log_chances = logits.log_softmax(-1).gather(1, picks)

            own = rows, unfinished % samples
            tokens[unfinished, position] = picks.cpu().numpy()[own]
            log_likelihoods[unfinished] += log_chances.cpu().numpy()[own]
            lengths[unfinished] += 1
            going = ~self.ended(tokens[unfinished, : position + 1])
            unfinished = unfinished[going]
            if not len(unfinished) or position + 1 == max_tokens:
                break
            parents, last, rows = _branch(rows[going], tokens[unfinished, position])
            if not np.array_equal(parents, np.arange(len(study))):
                state = _select(state, tensor(parents), len(study))
            study = study[parents]
            input_ids = torch.cat([input_ids[tensor(parents)], tensor(last)[:, None]], 1)
        finished = np.isin(range(count), unfinished, invert=True)
        return Draws(tokens, lengths, log_likelihoods, finished)


def _forward(
    model: Any, input_ids: Tensor, state: dict[str, Any], first: bool
) -> tuple[Tensor, dict[str, Any]]:
    """The logits of each row's next token, and the state for the step after."""
    inputs = model.prepare_inputs_for_generation(
        input_ids, next_sequence_length=None if first else 1, is_first_iteration=first, **state
    )
    outputs = model(**inputs, return_dict=True)
    state = {k: v for k, v in state.items() if k not in MULTIMODAL_INPUTS_TO_DROP_OUTSIDE_PREFILL}
    # Architectures override this to move their positions and masks on.
    state = model._update_model_kwargs_for_generation(
        outputs, state, is_encoder_decoder=model.config.is_encoder_decoder
    )
    return outputs.logits[:, -1].float(), state


def _branch(rows: np.ndarray, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The next batch: each new row's parent and last token, and each sample's new row."""
    _, first, branch = np.unique(rows << 32 | picks, return_index=True, return_inverse=True)
    places = seats(rows[first])
    seated = first[np.argsort(places)]
    return rows[seated], picks[seated], places[branch]


def _select(state: dict[str, Any], parents: Tensor, rows: int) -> dict[str, Any]:
    def selected(name: str, value: Any) -> Any:
        if name == "encoder_outputs":
            return BaseModelOutput(last_hidden_state=value.last_hidden_state[parents])
        if not isinstance(value, Tensor) or not value.ndim:
            return value
        axis = int(name == "position_ids" and value.ndim == 3)  # (time, height, width) come first
        return value.index_select(axis, parents) if value.shape[axis] == rows else value

    state["cache"].reorder_cache(parents)
    return {name: selected(name, value) for name, value in state.items()}
