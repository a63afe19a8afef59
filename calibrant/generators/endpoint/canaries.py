"""Made-up prompts, on which models disagree. Stored signatures depend on every byte of them."""

from hashlib import shake_128

import numpy as np

from calibrant import prompts
from calibrant.generators import Input

# Put in the user's own prompt, where a fine-tuned model differs most from its base.
CELLS = (
    "What might a lighthouse keeper collect?",
    "Who invented the folding ladder, and why?",
    "Which river would suit a school for clockmakers?",
    "What does a faint shadow beside a rib suggest?",
    "Why do some bridges hum?",
    "What is the oldest use of chalk?",
    "How would one describe a slightly wide heart?",
    "Where did the word for a walnut's shell come from?",
)
# Asked as they stand, since the user's prompt may leave a model little choice.
QUESTIONS = (
    "Continue: The ferry was late, so",
    "Invent five names for a grey goat.",
    "Write one odd sentence about soup.",
    "List six unrelated nouns.",
    "Begin a chest X-ray report for a teaching file.",
    "Finish this proverb in a new way: A dry well",
    "Schreibe einen Satz über Nebel.",
    "Continue: def shuffle_gently(",
)


def study(prompt: str, number: int) -> Input:
    """Its image is a grid of greys, from a hash so that no library's version can change it."""
    greys = np.frombuffer(shake_128(bytes([number])).digest(49), np.uint8).reshape(7, 7)
    pixels = greys.repeat(32, axis=0).repeat(32, axis=1)
    return Input(pixels, fields=dict.fromkeys(prompts.columns(prompt), CELLS[number]))
