"""The generator `chat` against transformers' `generate` with `num_return_sequences`.

python benchmarks/chat_sampling.py IMAGE... [--precision float32] [--tokens 64]

Both get the same processor settings, and every sample runs to the same length. `generate` is
timed on all images in one call, and on one image a call. The clock is this process's CPU time.
For a CPU without bfloat16, set ONEDNN_MAX_CPU_ISA=AVX2 ATEN_CPU_CAPABILITY=avx2
MKL_ENABLE_INSTRUCTIONS=AVX2.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from machine import describe
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from calibrant.models.chat.generator import ChatGenerator
from calibrant.models.chat.prompting import Message, Prompter
from calibrant.models.hub import locate
from calibrant.models.loading import quietly
from calibrant.models.sampling.settings import Sampling

QUESTION = "Describe the findings in this chest X-ray."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--precision", default="bfloat16", choices=["bfloat16", "float32"])
    parser.add_argument("--samples", type=int, default=10)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--peer-images", type=int, default=1, help="timed one to a call")
    options = parser.parse_args()
    folder = locate(options.model)
    images = [Image.open(path).convert("L").resize((224, 224)) for path in options.images]

    ours = ChatGenerator(Prompter(folder, sees=True), "cpu", options.precision, greedy_first=False)
    ours.end_tokens = []
    processor = AutoProcessor.from_pretrained(folder)
    peer = AutoModelForImageTextToText.from_pretrained(folder, dtype=ours.dtype)
    peer.generation_config.eos_token_id = None
    content = [{"type": "image"}, {"type": "text", "text": QUESTION}]
    prompt = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )

    def chat(some: list[Image.Image], tokens: int) -> int:
        messages = [Message(["", QUESTION], np.asarray(one), one.tobytes()) for one in some]
        replies = ours.generate(messages, Sampling(options.samples, tokens))
        return sum(len(reply.tokens) for study in replies for reply in study)

    def generate(some: list[Image.Image], tokens: int) -> int:
        inputs = processor(
            text=[prompt] * len(some),
            images=[[one.convert("RGB")] for one in some],
            return_tensors="pt",
            **ours.prompter.options,
        ).to(ours.dtype)
        with torch.inference_mode():
            drawn = peer.generate(
                **inputs,
                do_sample=True,
                top_k=50,
                max_new_tokens=tokens,
                num_return_sequences=options.samples,
            )
        return drawn[:, inputs["input_ids"].shape[1] :].numel()

    contenders = {
        "chat": (chat, [images]),
        "generate, one image a call": (generate, [[one] for one in images[: options.peer_images]]),
        "generate, all in one call": (generate, [images]),
    }
    print(f"{describe(ours.device)}, {options.precision}, {len(images)} images")
    best = dict.fromkeys(contenders, np.inf)
    for work in (chat, generate):
        work(images[:1], 2)
    for _ in range(options.rounds):
        for name, (work, calls) in contenders.items():
            start, count = time.process_time(), sum(map(len, calls))
            tokens = sum(work(some, options.tokens) for some in calls)
            best[name] = min(best[name], (time.process_time() - start) / count)
            assert tokens == count * options.samples * options.tokens
    for name, seconds in best.items():
        print(f"{name:28}{seconds:6.2f} s an image, {seconds / best['chat']:.2f} times chat's")


if __name__ == "__main__":
    with quietly():
        main()
