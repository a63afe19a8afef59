"""The generator `endpoint`, against `transformers serve` on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from calibrant.errors import InputError, TransientError
from calibrant.generators import Input
from calibrant.generators.endpoint import Endpoint
from calibrant.io.artifacts import read_json
from calibrant.models.hub import locate
from calibrant.models.sampling.settings import Sampling


@contextmanager
def serving(model, *options):
    """Yields the address. The server has processes of its own, so its whole group is ended."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program = Path(sys.executable).with_name("transformers")
    command = [program, "serve", model, "--host=127.0.0.1", f"--port={port}", *options]
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with subprocess.Popen(command, env=env, start_new_session=True) as server:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                assert server.poll() is None
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@pytest.mark.slow
def test_a_real_server_that_ignores_n_and_gives_no_likelihoods(tmp_path):
    try:
        model = str(locate("HuggingFaceTB/SmolLM2-135M-Instruct"))
    except TransientError:
        pytest.skip("the hub can't be reached")
    questions = ["What is the capital of France?", "Invent a name for a boat.", "word " * 500]
    studies = [Input(fields={"question": question}) for question in questions]
    with serving(model, "--device=cpu", "--max-model-len=256") as url:
        endpoint = Endpoint(url, model, "{question}", system="Be brief.", concurrency=2)
        with pytest.raises(InputError, match="has no model other"):
            replace(endpoint, model="other").require_answer(patiently=True)
        record = tmp_path / "signature.json"
        capital, boat, long = endpoint.resume(Sampling(4, 10), lambda: studies, tmp_path, record)
    assert "Paris" in capital.texts[0]
    assert len(set(boat.texts)) >= 3
    assert all(0 < count <= 10 for count in boat.n_tokens)
    assert not any(long.texts)
    assert all(read_json(record)["answers"])
