"""Write 800 generated questions of arithmetic, of which a very small model can answer some.

    python examples/questions.py questions.jsonl

docs/answers.md runs them through the flow.
"""

import json
import operator
import random
import sys
from pathlib import Path

# By how it is written: the operation, and the range of its two numbers.
OPERATIONS = {
    "+": (operator.add, range(1, 60)),
    "-": (operator.sub, range(1, 40)),
    "times": (operator.mul, range(2, 25)),
}


def questions(count: int = 800) -> list[dict[str, object]]:
    tasks = [
        (f"{a} {sign} {b}", operation(a, b))
        for sign, (operation, numbers) in OPERATIONS.items()
        for a in numbers
        for b in numbers
    ]
    return [
        {
            "id": f"generated-{number}",
            "question": f"What is {task}?",
            # Any one is right: a chat model seldom gives the bare number.
            "references": [
                str(result),
                *(f"{task} {verb} {result}" for verb in ("=", "is", "equals")),
            ],
        }
        for number, (task, result) in enumerate(random.Random(0).sample(tasks, count))
    ]


if __name__ == "__main__":
    Path(sys.argv[1]).write_text("".join(json.dumps(row) + "\n" for row in questions()))
