"""A made-up model behind the chat API on loopback, with the quirks and faults of real servers."""

import json
import random
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORDS = ["heart", "lungs", "clear", "small", "left", "right", "stable", "mild", "normal", "base"]


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.weights, self.name, self.root, self.fingerprint = "a", "m", None, None
        self.most_n, self.logprobs, self.usage, self.rejects = 100, True, True, set()
        self.latency = self.turns = self.shift = self.jitter = 0
        self.intercept = lambda body: None  # may give (status, content) in the model's place
        self.requests, self.headers, self.answered = [], [], []
        self.rounding, self.busy, self.most_busy = random.Random(0), 0, 0
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A client that is killed hangs up."""

    def respond(self, body):
        with self.lock:
            self.requests.append(body)
            self.busy += 1
            self.most_busy = max(self.most_busy, self.busy)
        time.sleep(self.latency)
        with self.lock:
            self.busy -= 1
        if outcome := self.intercept(body):
            return outcome
        if body["model"] != "m":
            return 404, echo(body)
        if self.rejects & body.keys():
            return 400, echo(body)
        choices = [self.choice(body, at) for at in range(min(body.get("n", 1), self.most_n))]
        usage = {"usage": {"completion_tokens": 7 * len(choices)}} if self.usage else {}
        self.answered.append(body)
        about = {"model": self.name, "system_fingerprint": self.fingerprint}
        return 200, {"choices": choices, **about, **usage}

    def choice(self, body, index):
        seed = [body.get("seed", self.rounding.random()), index] if body["temperature"] else None
        rng = random.Random(json.dumps([self.weights, body["messages"], seed]))
        words = rng.choices(WORDS, k=6)
        if self.rounding.random() < self.turns:
            words[-1] = f"turn{self.rounding.random()}"
        tokens = [
            {"token": word, "logprob": -0.5 - self.shift + self.rounding.gauss(0, self.jitter)}
            for word in [*words, "<end>"]
        ]
        return {
            "index": index,
            "message": {"role": "assistant", "content": " ".join(words)},
            "finish_reason": "stop",
            "logprobs": {"content": tokens} if self.logprobs and body.get("logprobs") else None,
        }


def echo(body):
    return {"error": {"message": f"can't do {json.dumps(body)}", "param": json.dumps(body)}}


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        self.send(200, {"data": [{"id": "m", "root": self.server.root, "created": time.time()}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.send(*self.server.respond(body))

    def send(self, status, content, headers=()):
        self.server.headers.append({key.lower(): value for key, value in self.headers.items()})
        if self.path not in ("/v1/models", "/v1/chat/completions"):
            status, content = 404, {}
        data = json.dumps(content).encode()
        usual = {"content-type": "application/json", "retry-after-ms": 1}
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {**usual, "content-length": len(data), **dict(headers)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass
