"""Sampling from ViT-base + GPT-2, 10 reports a study, beside transformers' `generate`.

    python benchmarks/sampling.py FOLDER --teach COHORT    once, to make a generator in FOLDER
    python benchmarks/sampling.py FOLDER [--device cuda]   reports as long as the model makes them
    python benchmarks/sampling.py FOLDER --length 48       all of one length
    python benchmarks/sampling.py FOLDER --accuracy        likelihoods against transformers'

FOLDER may be any fine-tuned generator. `--teach` gives GPT-2 just the wording and lengths of a
cohort's reports, in a few minutes. Times include the encoder. Speeds count reports' tokens, and no
padding. For a CPU without bfloat16, give --precision float32 and set ONEDNN_MAX_CPU_ISA=AVX2
ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2.
"""

import argparse
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from finetuning import PAPER, noise_studies, operations
from machine import describe, matmul_rate, seconds

from calibrant.models.dense import FrozenLinear
from calibrant.models.runtime import pick_device, pick_dtype
from calibrant.models.sampling.settings import Sampling
from calibrant.models.vit_gpt2.finetuning import finetune
from calibrant.models.vit_gpt2.generator import ReportGenerator
from calibrant.models.vit_gpt2.network import Network

SAMPLES = 10


def teach(folder, cohort, device):
    recipe = replace(PAPER, epochs=1, learning_rate=3e-4, warmup=0.1, freeze_encoder=True)
    with tempfile.TemporaryDirectory() as store:
        print(finetune(noise_studies(cohort, 400), recipe, folder, Path(store), device.type))


def load(args):
    network = Network.load(args.folder)
    if args.length:
        network.model.generation_config.eos_token_id = len(network.tokenizer)  # never drawn
    return network


def ours(args, images, device):
    generator = ReportGenerator(load(args), device.type, args.precision)
    sampling, results = Sampling(SAMPLES, args.length or 256), []
    generator.generate(images[:8], replace(sampling, max_tokens=4))
    time = seconds(lambda: results.extend(generator.generate(images, sampling)), device)
    return [len(sample.tokens) for result in results for sample in result.samples], time


def theirs(network, images, samples, max_tokens, device):
    """One call of `generate`."""
    fitted = [network.preprocessing.fit(image) for image in images]
    pixel_values = network.preprocessing.normalise(fitted, device).to(network.model.dtype)
    call = partial(network.model.generate, do_sample=True, top_k=50, max_length=None)
    call(pixel_values[:1], max_new_tokens=2)
    drawn = []
    call = partial(call, pixel_values, num_return_sequences=samples, max_new_tokens=max_tokens)
    time = seconds(lambda: drawn.append(call()[:, 1:]), device)
    words = (drawn[0] != network.end_tokens[0]).sum(1)
    return (words + 1).clamp(max=max_tokens).tolist(), time


def layer_rate(device, dtype, side=1536):
    """FLOP/s through oneDNN, which on some CPUs beats the library behind `@`."""
    weight, rows = torch.randn(2, side, side, device=device, dtype=dtype)
    product = partial(FrozenLinear(weight, None, dtype), rows)
    return 2 * side**3 / min(seconds(product, device) for _ in range(8))


def compare(args, images, device):
    dtype = pick_dtype(device, args.precision)
    rate = max(matmul_rate(device, dtype), layer_rate(device, dtype))
    print(f"{describe(device)}: {rate / 1e9:,.0f} GFLOP/s in {dtype}")
    lengths, time = ours(args, images, device)
    speed, share = sum(lengths) / time, len(images) * operations(sum(lengths) / len(images)) / time
    print(f"tokens a report: {np.mean(lengths):.0f} ± {np.std(lengths):.0f}, most {max(lengths)}")
    print(
        f"{'calibrant':40}{speed:8,.0f} tokens/s   {share / rate:.0%} of the matrix-multiply rate"
    )

    network = load(args)
    network.model.to(device)
    torch.manual_seed(0)

    def show(name, calls):
        runs = [theirs(network, *call, args.length or 256, device) for call in calls]
        peer = sum(sum(lengths) for lengths, _ in runs) / sum(time for _, time in runs)
        print(f"{name:40}{peer:8,.0f} tokens/s{speed / peer:7.1f}x", flush=True)

    if args.singles:
        show("generate, one at a time, float32", [(images[:1], 1)] * args.singles)
    for precision in (torch.float32, torch.bfloat16) if args.peer_float32 else (dtype,):
        network.model.to(precision)
        for studies in args.peer_studies:
            show(f"generate, {studies} studies, {precision}", [(images[:studies], SAMPLES)])


@torch.inference_mode()
def accuracy(args, images, device):
    """Errors in a report's log-likelihood, against transformers' forward pass in float32."""
    reference, halved = load(args), load(args)
    reference.model.to(device)
    halved.model.to(device, torch.bfloat16)

    def likelihoods(network, image, samples):
        states = network.encode([network.preprocessing.fit(image)])
        for sample in samples:
            tokens = torch.tensor([[network.start_token, *sample.tokens]], device=device)
            output = network.model(encoder_outputs=(states,), decoder_input_ids=tokens[:, :-1])
            yield output.logits.float().log_softmax(-1).gather(2, tokens[:, 1:, None]).sum().item()

    for precision in ("float32", "bfloat16"):
        generator = ReportGenerator(load(args), device.type, precision)
        results = generator.generate(images, Sampling(SAMPLES))
        pairs = [(image, result.samples) for image, result in zip(images, results, strict=True)]
        exact = np.array([value for pair in pairs for value in likelihoods(reference, *pair)])
        found = {"calibrant": [one.log_likelihood for _, samples in pairs for one in samples]}
        if precision == "bfloat16":
            found["transformers"] = [v for pair in pairs for v in likelihoods(halved, *pair)]
        for name, values in found.items():
            errors = abs(values - exact)
            print(
                f"{name}, {precision}: mean error {errors.mean():.2g}, largest {errors.max():.2g}, "
                f"in {len(exact)} log-likelihoods of {exact.mean():.0f} on average"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--teach", type=Path, metavar="COHORT")
    parser.add_argument("--accuracy", action="store_true")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto", choices=["auto", "bfloat16", "float32"])
    parser.add_argument("--length", type=int)
    parser.add_argument("--studies", type=int, default=128)
    parser.add_argument("--peer-studies", type=int, nargs="*", default=[2, 4], help="batch sizes")
    parser.add_argument("--peer-float32", action="store_true", help="also try those in float32")
    parser.add_argument("--singles", type=int, default=2, help="reports drawn one at a time")
    args = parser.parse_args()
    device = pick_device(args.device)
    images = np.random.default_rng(1).integers(256, size=(args.studies, 224, 224), dtype=np.uint8)
    if args.teach:
        teach(args.folder, args.teach, device)
    else:
        (accuracy if args.accuracy else compare)(args, images, device)


if __name__ == "__main__":
    main()
