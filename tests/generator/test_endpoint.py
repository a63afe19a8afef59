"""The generator `endpoint`, against a made-up server."""

import base64
import io
import json
import logging
import math
import subprocess
import sys
import threading
import traceback
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

from calibrant import kinds
from calibrant.alignment.gates import gate
from calibrant.errors import InputError, TransientError
from calibrant.generators import Drawing, Input
from calibrant.generators.endpoint import Endpoint
from calibrant.generators.endpoint import sampling as requests
from calibrant.io.artifacts import read_json, read_parquet, write_parquet
from calibrant.io.code import PACKAGE
from calibrant.models.sampling.settings import Sampling
from calibrant.shards.job import InMemory
from calibrant.tasks import generate
from calibrant.tasks.settings import Params

from .endpoint_server import Server, echo

SAMPLING = Sampling(n_samples=4, max_tokens=20)
STUDIES = [Input(fields={"question": f"private {number} {{x}}"}) for number in range(6)]
RECORD = Path("signature.json")


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Server() as server:
        yield server


@pytest.fixture
def endpoint(server):
    return Endpoint(server.url, "m", "Answer: {question}", concurrency=4, retries=2)


def draw(endpoint, studies=STUDIES):
    return list(Drawing(endpoint, SAMPLING, "cpu", "float32").draws(lambda: studies, InMemory()))


def resume(endpoint, studies=STUDIES):
    return list(endpoint.resume(SAMPLING, lambda: studies, Path("store"), RECORD))


def about(body, what="private"):
    return what in json.dumps(body["messages"])


def answered(server):
    """How often each request about a study was answered."""
    return Counter(json.dumps(body) for body in server.answered if about(body))


def test_a_study_takes_a_greedy_request_and_one_for_the_rest(server, endpoint):
    draws = draw(replace(endpoint, system="Be brief."))
    greedy, rest = sorted(
        (body for body in server.requests if about(body, "private 2")), key=lambda b: "n" in b
    )
    assert greedy["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Answer: private 2 {x}"},
    ]
    assert (greedy["temperature"], greedy["max_tokens"]) == (0, 20)
    assert (rest["temperature"], rest["n"], rest["top_k"]) == (1, 3, 50)
    assert draws[2].texts[0] == server.choice(greedy, 0)["message"]["content"]
    assert draws[2].log_likelihoods == [-3.5] * 4
    assert (draws[2].n_tokens, draws[2].finished) == ([7] * 4, [True] * 4)
    assert resume(replace(endpoint, system="Be brief.")) == draws


def test_without_greedy_first_all_are_sampled(server, endpoint):
    draw(replace(endpoint, greedy_first=False))
    assert {(b["temperature"], b["n"]) for b in server.requests if about(b)} == {(1, 4)}


def test_the_image_goes_where_the_prompt_has_it(server, endpoint):
    pixels = np.random.default_rng(0).integers(256, size=(32, 32), dtype=np.uint8)
    seeing = replace(endpoint, prompt="See {image} for {question}")
    assert (seeing.takes, endpoint.takes) == ("images", "text")
    draw(seeing, [Input(pixels, fields={"question": "private"})])
    before, image, after = server.requests[-1]["messages"][0]["content"]
    assert (before["text"], after["text"]) == ("See ", " for private")
    data = base64.b64decode(image["image_url"]["url"].removeprefix("data:image/png;base64,"))
    assert np.array_equal(Image.open(io.BytesIO(data)), pixels)


@pytest.mark.parametrize(
    "quirks",
    [
        {"most_n": 1},
        {"most_n": 2},
        {"logprobs": False, "usage": False},
        {"rejects": {"n", "logprobs", "top_k", "generation_config", "seed"}},
        {"rejects": {"max_tokens"}},
    ],
    ids=" and ".join,
)
def test_any_dialect_gives_distinct_samples(server, endpoint, quirks):
    vars(server).update(quirks)
    for one in draw(endpoint):
        assert len(set(one.texts)) == 4
        assert min(one.n_tokens) >= 6
        unknown = not server.logprobs or "logprobs" in server.rejects
        assert all(math.isnan(value) == unknown for value in one.log_likelihoods)
    limits = {b.get("max_tokens") or b["max_completion_tokens"] for b in server.answered[-6:]}
    assert limits == {20}


def test_requests_overlap_up_to_the_limit(server, endpoint):
    together = threading.Barrier(4, timeout=20)
    server.latency = 0.01
    server.intercept = lambda body: about(body) and together.wait() < 0
    draw(endpoint)
    assert not together.broken
    assert server.most_busy <= 4


def completion(finish_reason="stop", **message):
    return 200, {"choices": [{"message": message, "finish_reason": finish_reason}]}


@pytest.mark.parametrize(
    "outcome",
    [
        (400, {}),
        (413, {}),
        (500, {}),
        (200, {"choices": []}),
        completion(content=None, refusal="I can't."),
        completion("content_filter", content="The heart is"),
    ],
)
def test_a_refused_study_has_no_sample_that_could_pass(server, endpoint, outcome):
    server.intercept = lambda b: about(b, "private 1") and not b["temperature"] and outcome
    draws = draw(endpoint)
    assert {gate(text, [], 1) for text in draws.pop(1).texts} == {"empty"}
    assert all(all(one.texts) for one in draws)


@pytest.mark.parametrize(("content", "reason"), [(None, "length"), ("The", "abort")])
def test_an_unfinished_sample_is_marked(server, endpoint, content, reason):
    server.intercept = lambda body: about(body) and completion(reason, content=content)
    (one,) = draw(endpoint, STUDIES[:1])
    assert (one.texts, one.finished) == ([content or ""] * 4, [False] * 4)


def test_a_fault_in_all_requests_is_an_error_and_is_not_stored(server, endpoint):
    server.intercept = lambda body: body["max_tokens"] == 20 and (400, echo(body))
    with pytest.raises(InputError, match=r"rejects even a made-up study.*max_tokens"):
        resume(endpoint)
    server.intercept = lambda body: about(body) and (400, echo(body))
    assert not any(any(one.texts) for one in resume(endpoint))
    server.intercept = lambda body: None
    assert all(all(one.texts) for one in resume(endpoint))


@pytest.mark.parametrize("status", [429, 500, 503])
def test_passing_faults_are_retried(server, endpoint, status):
    expected, tries = draw(endpoint), Counter()

    def flaky(body):
        tries[json.dumps(body)] += 1
        return tries[json.dumps(body)] <= 2 and (status, {})

    server.intercept = flaky
    assert draw(endpoint) == expected


@pytest.mark.parametrize("status", [429, 500, 503])
def test_after_an_outage_no_reply_is_requested_again(server, endpoint, status):
    server.most_n = 1
    server.intercept = lambda body: len(answered(server)) >= 9 and (status, echo(body))
    with pytest.raises(TransientError):
        resume(endpoint)
    assert not RECORD.exists()
    server.intercept = lambda body: None
    draws = resume(replace(endpoint, concurrency=2, timeout=30, retries=0))
    assert list(answered(server).values()) == [1] * 24
    assert draws == draw(endpoint)


@pytest.mark.slow
def test_a_kill_loses_only_the_request_under_way(server, endpoint):
    server.most_n = 1
    script = f"""
from pathlib import Path
from calibrant.generators import Input
from calibrant.generators.endpoint import Endpoint, Sampling
endpoint = {replace(endpoint, concurrency=1)!r}
list(endpoint.resume({SAMPLING!r}, lambda: {STUDIES!r}, Path("store"), Path("record")))
"""
    with subprocess.Popen([sys.executable, "-c", script]) as child:
        server.intercept = lambda b: len(answered(server)) == 10 and (child.kill() or (503, {}))
    assert child.returncode == -9
    server.intercept = lambda body: None
    resume(endpoint)
    assert list(answered(server).values()) == [1] * 24


def test_only_what_is_asked_invalidates_replies(server, endpoint, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "key")
    resume(endpoint, STUDIES[:4])
    resume(replace(endpoint, key_variable="OTHER_KEY"))
    assert list(answered(server).values()) == [1] * 12
    resume(replace(endpoint, revision=2))
    assert list(answered(server).values()) == [2] * 12


def test_the_store_never_mixes_two_models(server, endpoint):
    resume(endpoint, STUDIES[:3])
    server.weights = "b"
    assert resume(endpoint) == draw(endpoint)
    assert endpoint.changed(json.loads(RECORD.read_text())) == ""


@pytest.mark.parametrize("comes_back", [False, True])
def test_a_swap_during_the_run_is_caught(server, endpoint, monkeypatch, comes_back):
    def swap(body):
        server.weights = "b" if 2 <= len(answered(server)) < (6 if comes_back else 99) else "a"

    if comes_back:
        monkeypatch.setattr(requests, "SECONDS_BETWEEN_CHECKS", 0)
    server.intercept = swap
    with pytest.raises(InputError, match="changed during the run"):
        resume(endpoint)
    server.intercept, server.weights = lambda body: None, "a"
    assert resume(endpoint) == draw(endpoint)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"weights": "b"}, "16 of 16 test prompts"),
        ({"shift": 0.1}, "moved by 0.10"),
        ({"name": "m-2"}, "another model"),
        ({"root": "/other"}, "other weights"),
        ({"fingerprint": "fp"}, "fingerprint"),
        ({"logprobs": False}, "no longer gives likelihoods"),
        ({"rejects": {"top_k"}}, "top_k"),
    ],
)
def test_a_change_is_named(server, endpoint, change, reason):
    server.root = "/weights"
    signature = json.loads(json.dumps(endpoint.signature()))
    vars(server).update(change)
    assert reason in endpoint.changed(signature)


def test_rounding_under_load_is_no_change(server, endpoint):
    endpoint = replace(endpoint, concurrency=1)  # so that the seeded noise falls the same way
    idle = endpoint.signature()
    server.turns, server.jitter = 0.35, 0.03
    loaded = endpoint.signature()
    assert not any(endpoint.changed(signature) for signature in [idle, loaded] * 2)
    server.weights = "b"
    assert endpoint.changed(idle) and endpoint.changed(loaded)


def test_only_the_named_key_is_sent_and_only_to_the_address(server, endpoint, monkeypatch):
    with Server() as other:
        for name in ("OPENAI_BASE_URL", "http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, other.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
            monkeypatch.setenv(f"OPENAI_{name}", "ambient")
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: ambient\nAuthorization: ambient")
        monkeypatch.setenv("OUR_KEY", "sesame\n")
        draw(endpoint)
        assert not any("authorization" in headers for headers in server.headers)
        resume(replace(endpoint, key_variable="OUR_KEY"))
        assert server.headers[-1]["authorization"] == "Bearer sesame"
        assert "ambient" not in str(server.headers)
        server.intercept = lambda body: (307, {}, {"location": f"{other.url}/chat/completions"})
        with pytest.raises(InputError, match="redirects"):
            draw(endpoint)
        assert not other.headers
    assert not any(b"sesame" in file.read_bytes() for file in Path().rglob("*.*"))


@pytest.mark.parametrize("status", [400, 401, 404, 429, 503])
def test_no_error_or_log_quotes_a_study_or_the_key(server, endpoint, caplog, monkeypatch, status):
    monkeypatch.setenv("OUR_KEY", "sesame")
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "openai")
    server.intercept = lambda body: body["max_tokens"] == 20 and (status, echo([body, "sesame"]))
    with pytest.raises(InputError) as caught:
        draw(replace(endpoint, key_variable="OUR_KEY"))
    shown = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert "private" not in shown.replace("/private/", "")
    assert "sesame" not in shown


def test_the_stage_records_the_signature_and_refuses_a_cohort_without_text(server, endpoint):
    values = yaml.safe_load((PACKAGE / "templates/demo.yaml").read_text())
    values["generate"].update(model=kinds.spec_of(endpoint), n_samples=2)
    values["holdout"].update(no_patient_seen=True)
    values["embed"].update(encoder=None)
    rest = {"study_id": ["a", "b"], "field:question": ["private a", "private b"]}
    write_parquet(pd.DataFrame(rest), generate.REST)
    server.intercept = lambda body: about(body) and (400, echo(body))
    with pytest.raises(InputError, match="no text for any of the 2 studies"):
        generate.run(Params(**values))
    server.intercept = lambda body: about(body, "private a") and (400, echo(body))
    generate.run(Params(**values))
    samples = read_parquet(generate.FOLDER / "samples.parquet")
    assert (samples["text"] != "").tolist() == [False, False, True, True]
    assert endpoint.changed(read_json(generate.SIGNATURE)) == ""


def test_the_check_names_the_cause(server, endpoint):
    def fault(**options):
        with pytest.raises(InputError) as caught:
            replace(endpoint, **options).require_answer(patiently=False)
        return str(caught.value)

    endpoint.require_answer(patiently=False)
    assert "has no model other" in fault(model="other")
    assert "ends in /v1" in fault(url=server.url.removesuffix("/v1"))
    assert "UNSET_KEY, which is not set" in fault(key_variable="UNSET_KEY")
    server.intercept = lambda body: (401, {})
    assert "wants a key" in fault()
    server.latency = 0.5
    assert "in time" in fault(timeout=0.05, retries=0)
    with Server() as gone:
        pass
    assert "can't be reached" in fault(url=gone.url, retries=0)


@pytest.mark.parametrize(
    "options",
    [
        {"url": ""},
        {"url": "127.0.0.1:8000"},
        {"url": "http://127.0.0.1:sesame/v1"},
        {"url": "http://me:sesame@127.0.0.1/v1"},
        {"url": "http://127.0.0.1/v1?key=sesame"},
        {"key_variable": "sk-sesame"},
        {"key": "sesame"},
        {"prompt": "The same for all."},
        {"prompt": "{image} {image}"},
        {"concurrency": 0},
    ],
)
def test_bad_options_are_refused_without_quoting_them(options):
    spec = {"kind": "endpoint", "url": "http://127.0.0.1/v1", "model": "m", "prompt": "{question}"}
    with pytest.raises(InputError, match=next(iter(options))) as caught:
        kinds.build("calibrant.generators", spec | options)
    assert "sesame" not in str(caught.value)
