"""The public settings of sampling. The sampler itself is in `vit_gpt2`."""
