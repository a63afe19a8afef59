"""Requests a second by concurrency, each stored, against a made-up server that takes 0.2 s."""

import sys
import tempfile
import time
from pathlib import Path

from calibrant.generators import Input
from calibrant.generators.endpoint import Endpoint
from calibrant.models.sampling.settings import Sampling

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/generator"))
from endpoint_server import Server

LATENCY, ROUNDS = 0.2, 15


def rate(concurrency: int) -> float:
    """From the first study's arrival to the last one's answer, so without the canaries."""
    times = []

    def wait(body: dict) -> None:
        if "study" in body["messages"][0]["content"]:
            times.append(time.perf_counter())
            time.sleep(LATENCY)

    studies = [Input(fields={"question": f"study {at}"}) for at in range(ROUNDS * concurrency)]
    with Server() as server, tempfile.TemporaryDirectory() as folder:
        server.intercept = wait
        endpoint = Endpoint(server.url, "m", "{question}", concurrency=concurrency)
        list(endpoint.resume(Sampling(1), lambda: studies, Path(folder), Path(folder, "record")))
    return len(times) / (max(times) + LATENCY - min(times))


if __name__ == "__main__":
    for concurrency in (1, 16, 64, 256):
        print(f"{concurrency:>4} at once: {rate(concurrency):.1f} requests a second", flush=True)
