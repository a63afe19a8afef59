"""Labelling distinct real reports, beside transformers and ONNX Runtime."""

from pathlib import Path

import torch
from text_race import arguments, distinct_reports, hardware, peers, race
from torch import Tensor, nn

from calibrant.models.labeler import Labeler
from calibrant.models.labeler.folder import load_network
from calibrant.models.labeler.network import LabelerNetwork, by_condition
from calibrant.models.labeler.start import pretrained_start


class Logits(nn.Module):
    def __init__(self, network: LabelerNetwork) -> None:
        super().__init__()
        self.network = network
        network.bert.set_attn_implementation("sdpa")  # transformers' default

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        first = self.network.bert(input_ids, attention_mask, token_type_ids).last_hidden_state[:, 0]
        return by_condition(torch.cat([head(first) for head in self.network.linear_heads], 1))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--labeler", type=Path, help="by default, BERT-base under random heads")
    parser.add_argument("--checkpoint", type=Path, help="for a labeler with CheXbert's weights")
    parser.add_argument("--tolerance", action="store_true", help="compare precisions, not times")
    args = parser.parse_args()
    texts, (device, dtype) = distinct_reports(args.cohort)[: args.count], hardware(args)
    if args.labeler:
        network, tokenizer = load_network(args.labeler, args.checkpoint)
    else:
        torch.manual_seed(0)  # The heads must be those in the ONNX files of an earlier run.
        network, tokenizer = pretrained_start("google-bert/bert-base-uncased")

    if args.tolerance:
        exact, fast = (
            Labeler(network, tokenizer, device, each).label(texts).classes
            for each in (torch.float32, torch.bfloat16)
        )
        changed = exact != fast
        print(f"{changed.sum()} of {changed.size} labels differ, in {changed.any(1).sum()} reports")
        return

    others = peers(Logits(network), tokenizer, args)
    ours = Labeler(network, tokenizer, device, dtype)
    race(lambda some: ours.score(some)[0], others, network.bert.config, tokenizer, texts, args)


if __name__ == "__main__":
    main()
