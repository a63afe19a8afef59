"""The network that a labeler's training starts from."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

from calibrant.models.hub import locate
from calibrant.models.labeler.folder import read_base
from calibrant.models.labeler.network import LabelerNetwork
from calibrant.models.loading import load_model
from calibrant.models.text.batches import MAX_TOKENS

MAX_WORDS = 8000
NEIGHBOURS = (-2, -1, 1, 2)  # the small BERT has an attention head for each
# The fused kernel's backward pass is slow on CPUs, and not repeatable on GPUs.
_ATTENTION: dict[str, Any] = {"attn_implementation": "eager"}
_SPECIAL = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}


def pretrained_start(base: str | Path) -> tuple[LabelerNetwork, Any]:
    """A pretrained BERT, by hub name or folder, under new heads; and its tokenizer."""
    folder = locate(base)
    config, tokenizer = read_base(folder)
    config.attention_probs_dropout_prob = 0.0
    bert = load_model(BertModel, folder, config=config, add_pooling_layer=False, **_ATTENTION)
    # A fifth of BERT's weights, of which a cohort's reports would touch few.
    bert.embeddings.word_embeddings.requires_grad_(False)
    return LabelerNetwork(bert), tokenizer


def small_start(reports: Sequence[str]) -> tuple[LabelerNetwork, Any]:
    """A small BERT with random weights, and a tokenizer of the reports' own words."""
    tokenizer = _word_tokenizer(reports)
    config = BertConfig(
        vocab_size=len(tokenizer),
        hidden_size=96,
        num_hidden_layers=2,
        num_attention_heads=len(NEIGHBOURS),
        intermediate_size=192,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        **_ATTENTION,
    )
    bert = BertModel(config, add_pooling_layer=False)
    _attend_to_neighbours(bert)
    return LabelerNetwork(bert), tokenizer


@torch.no_grad()
def _attend_to_neighbours(bert: Any) -> None:
    """Start each head of the first layer looking at a nearby word.

    From wholly random weights, a short training learns which words a report has, but not which
    finding a "no" belongs to. Here the first dimensions hold only waves of the position; keys
    copy them, and queries turn them by the head's offset, so that the two meet at that offset.
    """
    embeddings, attention = bert.embeddings, bert.encoder.layer[0].attention
    size = bert.config.hidden_size // len(NEIGHBOURS)
    frequencies = torch.linspace(0.15, 2.6, size // 2)
    angles = torch.arange(MAX_TOKENS)[:, None] * frequencies
    positions = embeddings.position_embeddings.requires_grad_(False).weight.zero_()
    positions[:, :size] = 0.15 * torch.cat([angles.sin(), angles.cos()], 1)
    embeddings.word_embeddings.weight.normal_(0, 0.1)[:, :size] = 0
    embeddings.token_type_embeddings.weight.zero_()
    for head, offset in enumerate(NEIGHBOURS):
        cos, sin = (offset * frequencies).cos().diag(), (offset * frequencies).sin().diag()
        turn = torch.cat([torch.cat([cos, sin], 1), torch.cat([-sin, cos], 1)])
        rows = slice(head * size, (head + 1) * size)
        attention.self.query.weight[rows, :size] = turn
        attention.self.key.weight[rows, :size] = torch.eye(size)
    # Large enough that the neighbour counts as much as the word itself.
    attention.self.value.weight.normal_(0, 0.1)
    attention.output.dense.weight.normal_(0, 0.1)


def _word_tokenizer(reports: Sequence[str]) -> Any:
    """WordPiece's own trainer breaks ties at random, so the vocabulary is counted here."""
    normalizer, splitter = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    counts = Counter(
        word
        for report in reports
        for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(report))
    )
    words = [word for word, count in counts.most_common(MAX_WORDS) if count > 1]
    vocabulary = {word: number for number, word in enumerate([*_SPECIAL.values(), *words])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    tokenizer.post_processor = processors.BertProcessing(
        ("[SEP]", vocabulary["[SEP]"]), ("[CLS]", vocabulary["[CLS]"])
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, model_max_length=MAX_TOKENS, **_SPECIAL
    )
