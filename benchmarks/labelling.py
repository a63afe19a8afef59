"""Labelling distinct real reports, beside transformers."""

import copy
from pathlib import Path

import torch
from text_race import arguments, distinct_reports, race

from calibrant.models.labeler import Labeler
from calibrant.models.labeler.folder import load_network
from calibrant.models.labeler.start import pretrained_start
from calibrant.models.runtime import pick_device, pick_dtype


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--labeler", type=Path, help="by default, BERT-base under random heads")
    parser.add_argument("--checkpoint", type=Path, help="for a labeler with CheXbert's weights")
    args = parser.parse_args()
    texts, device = distinct_reports(args.table)[: args.count], pick_device(args.device)
    if args.labeler:
        network, tokenizer = load_network(args.labeler, args.checkpoint)
    else:
        network, tokenizer = pretrained_start("google-bert/bert-base-uncased")

    if args.tolerance:
        exact, fast = (
            Labeler(network, tokenizer, device, dtype).label(texts).classes
            for dtype in (torch.float32, torch.bfloat16)
        )
        changed = exact != fast
        print(f"{changed.sum()} of {changed.size} labels differ, in {changed.any(1).sum()} reports")
        return

    ours = Labeler(network, tokenizer, device, pick_dtype(device))
    peer = copy.deepcopy(network).eval()
    peer.bert.set_attn_implementation("sdpa")  # transformers' default

    def forward(**batch: torch.Tensor) -> torch.Tensor:
        first = peer.bert(**batch).last_hidden_state[:, 0].float()
        return torch.stack([head(first).argmax(1) for head in peer.linear_heads], 1)

    race(
        lambda some: ours.label(some).classes, peer.bert, forward, tokenizer, texts, args.peer_count
    )


if __name__ == "__main__":
    main()
