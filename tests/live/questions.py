"""Generated sums, answered by a made-up model that is surer when it is right."""

import json

import numpy as np


def sums(count, start=0, skill=0.7):
    rng, rows = np.random.default_rng(start), []
    for at in range(count):
        number, known = start + at, rng.random() < skill
        guesses = [str(guess) for guess in 2 * number + 1 + rng.integers(20, size=5)]
        answers = [str(2 * number) if known and rng.random() < 0.9 else one for one in guesses]
        rows.append(
            {
                "id": at,
                "question": f"What is twice {number}?",
                "references": [str(2 * number), f"twice{number}"],
                "greedy": answers[0],
                "samples": answers[1:],
            }
        )
    return rows


def save(rows, path, *keys):
    path.parent.mkdir(exist_ok=True)
    lines = [json.dumps({key: row[key] for key in keys or row}) for row in rows]
    path.write_text("\n".join(lines) + "\n")
    return path
