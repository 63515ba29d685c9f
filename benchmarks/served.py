"""Served models: throughput against a slow loopback server, and results when a tenth of its replies fail.

python -m benchmarks.served SHARED [throughput|faults]
"""

import argparse
import json
import multiprocessing
import random
import re
import tempfile
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.queues import SimpleQueue
from pathlib import Path

import numpy as np

LATENCY = 0.05
PROTOCOLS = {"file": "/predict", "multipart": "/predict", "base64": "/predict"} | dict.fromkeys(
    ("v2-json", "v2-binary"), "/v2/models/net"
)
MODEL, DATA = "models/cifar10_cnn_a_adv_linf2.onnx", "data/cifar10_test.npz"


class Slow(BaseHTTPRequestHandler):
    """Takes 50 ms over each request and no processor time, so that what is measured is the client."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        self._send({})

    def do_POST(self) -> None:
        due = time.monotonic() + LATENCY
        body, scores = self.rfile.read(int(self.headers["Content-Length"])), [index + 0.5 for index in range(10)]
        time.sleep(max(due - time.monotonic(), 0))
        if not self.path.startswith("/v2"):
            return self._send(scores)
        count = int(re.search(rb'"shape": ?\[(\d+)', body[:200])[1])
        return self._send(
            {"outputs": [{"name": "y", "datatype": "FP32", "shape": [count, 10], "data": scores * count}]}
        )

    def _send(self, reply: object) -> None:
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def serve_slowly(ports: SimpleQueue) -> None:
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), Slow) as server:
        ports.put(server.server_port)
        server.serve_forever()


def throughput(shared: Path, concurrency: int, images: int) -> None:
    """Requests a second over concurrency / 50 ms, in sweeps of bad photos with the ledger and journal on disk."""
    import brinell  # noqa: PLC0415 - the server's process should not import torch

    context = multiprocessing.get_context("spawn")
    server = context.Process(target=serve_slowly, args=(ports := context.SimpleQueue(),), daemon=True)
    server.start()
    origin = f"http://127.0.0.1:{ports.get()}"
    for protocol, path in PROTOCOLS.items():
        options = {"protocol": protocol, "concurrency": concurrency, "rate_limit": "none", "limit": images}
        # A request to v2 holds 16 images, so it is given every usual kind to have as long a run.
        options |= {"only": "natural", "corruptions": "default" if protocol.startswith("v2") else "jpeg"}
        with tempfile.TemporaryDirectory() as out:
            summary = brinell.evaluate(origin + path, shared / DATA, out=out, allow_chance=True, **options).summary
        served = summary.served
        # The stages' seconds leave out the set-up, so its requests are left out too.
        set_up = sum(-(-count // served.batch) for count in (4, 3, min(images, 32)))
        rate = (served.sent.requests - set_up) / summary.seconds
        print(f"{protocol:10} {rate:6.1f} requests/s, {rate * LATENCY / concurrency:.0%} of what {concurrency} allow")
    server.kill()


def faults(shared: Path, images: int) -> None:
    import brinell  # noqa: PLC0415
    from benchmarks.subjects import onnx_subject  # noqa: PLC0415
    from tests.serving import Raw, Server  # noqa: PLC0415

    dice = random.Random(0)  # noqa: S311 - no secret
    cut_short = Raw(200, b"{", {"Content-Length": 9, "Connection": "close"})
    failures = [Raw(500), Raw(503), Raw(429, headers={"Retry-After": 0}), Raw(200, b"<html>"), cut_short]
    options = {"limit": images, "eps": "8/255", "queries": 100, "corruptions": "jpeg", "rate_limit": "none"}
    with Server(onnx_subject(shared / MODEL, shared / DATA, 1).forward, binary=True) as server:
        clean = brinell.evaluate(server.v2, shared / DATA, **options)
        server.fault = lambda _: dice.choice(failures) if dice.random() < 0.1 else None
        flaky = brinell.evaluate(server.v2, shared / DATA, **options)
    figures = [run.summary.model_dump(exclude={"served", "seconds", "started"}) for run in (clean, flaky)]
    same = figures[0] == figures[1] and np.array_equal(clean.distances, flaky.distances)
    print(f"clean: {clean.summary.served.sent}\nflaky: {flaky.summary.served.sent}\nsame results: {same}")
    print(f"images that the server counted in both: {server.images}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("part", nargs="?", choices=["throughput", "faults"])
    parser.add_argument("--concurrency", type=int, default=4)
    parser.add_argument("--images", type=int, default=100)
    arguments = parser.parse_args()
    if arguments.part != "faults":
        throughput(arguments.shared, arguments.concurrency, arguments.images)
    if arguments.part != "throughput":
        faults(arguments.shared, arguments.images)


if __name__ == "__main__":
    main()
