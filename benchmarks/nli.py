"""NLI on distinct pairs of real reports, beside transformers and ONNX Runtime."""

import numpy as np
from text_race import arguments, differences, distinct_reports, hardware, peers, race
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer, DebertaConfig

from calibrant.models.hub import locate
from calibrant.models.nli import CLASSES, NliModel

LARGE = {
    "hidden_size": 1024,
    "pooler_hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "relative_attention": True,
    "pos_att_type": ["c2p", "p2c"],
    "position_biased_input": False,
    "id2label": dict(enumerate(CLASSES)),
}


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        return self.model(input_ids, attention_mask, token_type_ids).logits


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--model", default="cross-encoder/nli-deberta-v3-xsmall")
    parser.add_argument(
        "--random-large",
        action="store_true",
        help="time deberta-large's architecture, with random weights and --model's tokenizer",
    )
    parser.add_argument("--tolerance", action="store_true", help="compare precisions, not times")
    args = parser.parse_args()
    texts = distinct_reports(args.cohort)
    drawn = np.random.default_rng(0).choice(len(texts) ** 2, args.count, replace=False)
    pairs = [(texts[number // len(texts)], texts[number % len(texts)]) for number in drawn]

    if args.tolerance:
        models = (NliModel.load(args.model, args.device, each) for each in ("float32", "bfloat16"))
        print(differences(*(model.logits(pairs) for model in models)))
        return

    folder = locate(args.model)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    if args.random_large:
        config = DebertaConfig(vocab_size=len(tokenizer), **LARGE)
        model = AutoModelForSequenceClassification.from_config(config)
    else:
        model = AutoModelForSequenceClassification.from_pretrained(folder)
    others = peers(Logits(model), tokenizer, args)
    ours = NliModel(model, tokenizer, *hardware(args))
    race(ours.logits, others, model.config, tokenizer, pairs, args)


if __name__ == "__main__":
    main()
