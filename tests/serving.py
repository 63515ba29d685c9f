"""A small model server on loopback, which counts what it is sent and can be made to fail."""

import base64
import email
import io
import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import torch
from PIL import Image

V2 = "/v2/models/net"
NAMES = ("dog", "cat", "tree frog", "ship", "bird")
FAST = {"rate_limit": "none"}
"""Options that lift the rate limit."""
_TYPES = {"FP32": "<f4", "FP16": "<f2", "FP64": "<f8", "UINT8": "u1"}


@dataclass
class Raw:
    """A reply as it goes over the wire. A body that is no bytes is a generator of them."""

    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    number: int
    path: str
    headers: object
    images: torch.Tensor
    json: object
    time: float


class Server(ThreadingHTTPServer):
    """`reply` makes JSON of a plain endpoint's logits. `fault` may return a Raw, or JSON, in place of any answer."""

    request_queue_size = 128

    def __init__(self, model, reply=None, fault=None, inputs=None, binary=False, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model, self.inputs, self.binary = model, inputs, binary
        self.reply = reply or (lambda logits: logits[0].tolist())
        self.fault = fault or (lambda request: None)
        self.requests, self.paths, self.lock = [], [], threading.Lock()
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.url, self.v2 = f"{self.origin}/predict", self.origin + V2
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up on purpose here."""

    @property
    def images(self):
        return sum(len(request.images) for request in self.requests)


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.paths.append(self.path)
        known = {
            V2: {"name": "net", "inputs": self.server.inputs or []},
            "/v2": {"extensions": ["binary_tensor_data"] * self.server.binary},
        }
        self._send(known.get(self.path.partition("?")[0], Raw(404)))

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        tensors = self.path.startswith(f"{V2}/infer")
        images, sent = self._tensor(body) if tensors else self._files(body)
        with server.lock:
            request = Request(len(server.requests), self.path, self.headers, images, sent, time.monotonic())
            server.requests.append(request)
        if (fault := server.fault(request)) is not None:
            return self._send(fault)
        with torch.no_grad():
            logits = torch.cat([server.model(image[None]) for image in images])
        return self._send(self._outputs(logits, sent) if tensors else server.reply(logits))

    def _files(self, body):
        kind, sent = self.headers["Content-Type"], None
        if kind == "application/json":
            sent = json.loads(body)
            files = [base64.b64decode(text) for text in _strings(sent) if text.startswith("iVBOR")]
        elif kind.startswith("multipart"):
            parts = email.message_from_bytes(f"Content-Type: {kind}\n\n".encode() + body).get_payload()
            sent = {
                each.get_param("name", header="content-disposition"): each.get_payload(decode=True) for each in parts
            }
            files = [content for content in sent.values() if content.startswith(b"\x89PNG")]
        else:
            files = [body]
        pixels = np.stack([np.atleast_3d(Image.open(io.BytesIO(file), formats=["PNG"])) for file in files])
        return torch.tensor(pixels).permute(0, 3, 1, 2) / 255, sent

    def _tensor(self, body):
        length = int(self.headers.get("Inference-Header-Content-Length", len(body)))
        sent = json.loads(body[:length])
        (tensor,) = sent["inputs"]
        dtype = _TYPES[tensor["datatype"]]
        values = np.array(tensor["data"], dtype) if "data" in tensor else np.frombuffer(body[length:], dtype)
        images = torch.tensor(values.reshape(tensor["shape"])).float() / (255 if dtype == "u1" else 1)
        images = images[None] if images.ndim == 3 else images
        return images.permute(0, 3, 1, 2) if images.shape[-1] == 3 else images, sent

    def _outputs(self, logits, sent):
        output = {"name": "fc", "datatype": "FP32", "shape": [*logits.shape]}
        if not sent.get("parameters", {}).get("binary_data_output"):
            return {"outputs": [output | {"data": logits.tolist()}]}
        head = json.dumps({"outputs": [output | {"parameters": {"binary_data_size": logits.nbytes}}]}).encode()
        return Raw(200, head + logits.numpy().tobytes(), {"Inference-Header-Content-Length": len(head)})

    def _send(self, reply):
        reply = reply if isinstance(reply, Raw) else Raw(200, json.dumps(reply).encode())
        whole = isinstance(reply.body, bytes)
        self.send_response(reply.status)
        length = {"Content-Length": len(reply.body)} if whole else {"Connection": "close"}
        for name, value in (length | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            for piece in [reply.body] if whole else reply.body:
                self.wfile.write(piece)


def _strings(value):
    if isinstance(value, dict | list):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in _strings(item)]
    return [value] if isinstance(value, str) else []


def ranked(logits, top=None, decimals=9):
    """The first image's classes with their probabilities, the likeliest first."""
    probabilities, classes = logits[0].double().softmax(0).sort(descending=True)
    pairs = zip(classes.tolist(), probabilities.tolist(), strict=True)
    return [(NAMES[index], round(probability, decimals)) for index, probability in pairs][:top]
