"""Sampling from any Hugging Face model that can `generate`, with each input encoded once."""
