"""The client's manners: budget, pace, retries, limits, TLS and credentials. Every server here is the test's own."""

import base64
import gzip
import logging
import socket
import ssl
import subprocess
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
import torch

from brinell import evaluate
from brinell.config import make_config
from brinell.errors import InputError
from brinell.models.ahead import classify_each
from brinell.models.served import client
from brinell.models.served.address import read_address
from brinell.models.served.faults import ServiceError
from brinell.models.served.ledger import Ledger
from brinell.models.served.pacing import back_off, retry_after
from tests.serving import NAMES, Raw, Server, ranked
from tests.test_served_replies import LINEAR, LOGITS, connect

TOKEN, CODE = "sk-Zq81/xW+pL3mN0vB7tYc", "Jk29dLq0Ma"


@pytest.fixture(autouse=True)
def _no_back_off(monkeypatch):
    monkeypatch.setattr(client, "back_off", lambda failures: 0)


def drip():
    for _ in range(100):
        time.sleep(0.05)
        yield b" "


def test_a_budget_of_100_and_one_429_is_never_passed_and_the_counts_agree():
    with Server(LINEAR, fault=lambda request: Raw(429) if request.number == 20 else None) as server:
        network, prepared = connect(server.url, budget=100)
        assert torch.allclose(prepared.model.logits(LINEAR.images.repeat(8, 1, 1, 1)), LOGITS.repeat(8, 1), atol=1e-5)
        assert network.service.ledger.spent == (96, 96, 1)
        with pytest.raises(ServiceError, match="budget of 100: raise --budget"):
            prepared.model.logits(LINEAR.images)
    assert network.service.ledger.spent.images == server.images == 100


def test_connections_to_one_ledger_share_its_budget(tmp_path):
    def spend(_):
        ledger, sent = Ledger(tmp_path, 500), 0
        with suppress(ServiceError):
            while sent < 1000:
                ledger.charge(3, retry=False)
                sent += 3
        return sent

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(spend, range(4))) == Ledger(tmp_path, 500).spent.images == 498


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (Raw(503, b"busy"), "HTTP 503 Service Unavailable .busy."),
        (Raw(200, b"<html>"), "not JSON"),
        (Raw(200, b"[" * 5000), "not JSON"),
        (Raw(200, b"[1, 2", {"Content-Length": 99, "Connection": "close"}), "broke off"),
        (Raw(200, b"[1, 2, NaN, 4, 5]"), "NaN"),
        ([1.5, 2, None, 4, 5], "NaN"),
        ([1.5, 2, 3], "a list of 5 scores"),
        ([[1.5] * 5] * 2, "no scores"),
        ({"error": "oh", "scores": [0.2] * 5}, "reports an error"),
        (Raw(200, b" " * 1_100_000), "over 1 MB"),
        (Raw(200, gzip.compress(b" " * 9_000_000), {"Content-Encoding": "gzip"}), "over 1 MB"),
    ],
)
def test_a_bad_reply_is_retried_and_never_scored(fault, message):
    with Server(LINEAR, fault=lambda request: fault if request.number in (0, 9, 10) else None) as server:
        model = connect(server.url, reply_limit=1, retries=2)[1].model
        assert torch.allclose(model.logits(LINEAR.images), LOGITS, atol=1e-5)
        server.fault, before = (lambda request: fault), server.images
        with pytest.raises(ServiceError, match=f"After 3 tries.*{message}"):
            model.logits(LINEAR.images[:1])
        server.fault = lambda request: None
        with pytest.raises(ServiceError):
            model.logits(LINEAR.images[:1])
    assert server.images == before + 3


@pytest.mark.parametrize(
    "output",
    [
        {"shape": [3, 5], "data": [0.5] * 15},
        {"shape": [11, 5], "data": [0.5] * 54},
        {"shape": [11, 5], "data": ["1"] * 55},
        {"shape": [11, 5], "data": [None] * 55},
        {"shape": [11, 5], "parameters": {"binary_data_size": 220}},
        {},
    ],
)
def test_bad_tensors_are_never_scored(output):
    with Server(LINEAR) as server:
        model = connect(server.v2, retries=0)[1].model
        server.fault = lambda request: {"outputs": [{"name": "fc", "datatype": "FP32", **output}]}
        with pytest.raises(ServiceError, match="sent a reply that"):
            model.logits(LINEAR.images)


def test_two_versions_of_a_model_are_not_mixed():
    def versioned(request):
        scores = {"name": "fc", "datatype": "FP32", "shape": [1, 2], "data": [-1, 1]}
        return {"model_version": "1" if request.number < 7 else "2", "outputs": [scores]}

    with Server(LINEAR, fault=versioned) as server:
        model = connect(server.v2, batch_size=1, retries=0)[1].model
        with pytest.raises(ServiceError, match=r"another version of the model \(1, then 2\)"):
            model.logits(LINEAR.images)


def test_an_unknown_label_is_never_scored():
    with Server(LINEAR, lambda z: {"label": ranked(z)[0][0]}) as server:
        model = connect(server.url, classes=NAMES, retries=0)[1].model
        server.fault = lambda request: {"label": "zebra"}
        with pytest.raises(ServiceError, match=r"'zebra'.*--classes"):
            model.logits(LINEAR.images)


def test_a_reply_that_drips_times_out():
    slow = Server(LINEAR, fault=lambda request: Raw(200, drip()))
    with slow as server, pytest.raises(ServiceError, match=r"no whole reply within 0\.3 s"):
        connect(server.url, timeout=0.3, retries=0)


def test_a_service_that_cannot_be_reached_costs_nothing(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="cannot be reached"):
            evaluate(f"http://127.0.0.1:{closed.getsockname()[1]}/", LINEAR.data, out=tmp_path, only="ood", retries=1)
    assert Ledger(tmp_path, 1).spent == (0, 0, 0)


def test_the_rate_and_a_pause_hold_every_request_back():
    with Server(LINEAR) as server:
        started = time.monotonic()
        model = connect(server.url, rate_limit=50)[1].model
        assert server.requests[-1].time - started >= 6 / 50
        server.fault = lambda request: Raw(429, headers={"Retry-After": 1}) if request.number == 7 else None
        model.logits(LINEAR.images[:1])
        assert server.requests[8].time - server.requests[7].time >= 1
        server.fault = lambda request: Raw(503, headers={"Retry-After": 86400})
        with pytest.raises(ServiceError, match="pause of 1,440 minutes"):
            model.logits(LINEAR.images[:1])


def test_exactly_the_allowed_requests_are_under_way():
    together, under_way, counts = threading.Barrier(3, timeout=30), set(), []

    def wait_for_the_others(request):
        under_way.add(request.number)
        together.wait()
        counts.append(len(under_way))
        under_way.remove(request.number)

    with Server(LINEAR) as server:
        model = connect(server.url, concurrency=3, retries=0)[1].model
        server.fault = wait_for_the_others
        model.logits(LINEAR.images[:9])
    assert max(counts) == 3


def test_later_calls_fill_the_slots_that_one_leaves_free_and_are_dropped_when_not_wanted():
    together, calls = threading.Barrier(3, timeout=30), [*LINEAR.images[:9].split(1), LINEAR.images[:0]]

    def wait_for_the_others(request):
        together.wait()

    with Server(LINEAR) as server:
        network, prepared = connect(server.url, concurrency=3, retries=0)
        server.fault = wait_for_the_others
        assert torch.equal(torch.cat([*classify_each(prepared.model, network, calls)]), LINEAR.labels[:9])
        assert prepared.model.passes == server.images == 7 + 9
        server.fault = lambda request: None
        with closing(classify_each(prepared.model, network, [LINEAR.images[:1], *[LINEAR.images] * 9])) as answers:
            next(answers)
        prepared.model.logits(LINEAR.images)
    assert server.images <= 7 + 9 + 1 + 2 * 11


def test_waits():
    assert retry_after({"retry-after": "7"}) == 7
    assert retry_after({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT", "date": "Wed, 21 Oct 2015 07:27:30 GMT"}) == 30
    past = "Wed, 21 Oct 2015 07:28:00 GMT"
    assert [retry_after({"retry-after": text}) for text in (past, "soon", "-3", "nan")] == [0] * 4
    assert back_off(1) <= 0.1 < back_off(3) < 5 <= back_off(100) <= 10


def test_no_redirect_is_followed_and_no_proxy_used_unasked(monkeypatch):
    with Server(LINEAR) as other, Server(LINEAR) as server:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", other.origin)
        server.fault = lambda request: Raw(307, headers={"Location": other.url})
        with pytest.raises(ServiceError, match="no redirect is followed"):
            connect(server.url)
        assert not other.requests
        connect(server.url, env_proxy=True)
        assert {request.path for request in other.requests} == {server.url}


def test_tls_is_verified(tmp_path):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    command += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    with Server(LINEAR, tls=tls) as server:
        with pytest.raises(ServiceError, match=r"^The service .* not trusted .*--ca-file"):
            connect(server.url)
        with pytest.raises(InputError, match="PEM"):
            connect(server.url, ca_file=tmp_path / "key.pem")
        assert not server.requests
        connect(server.url, ca_file=tmp_path / "cert.pem")
    assert server.images == 7


@pytest.mark.parametrize(
    ("token", "options", "headers", "query"),
    [
        ("abc", {}, {"Authorization": "Bearer abc"}, b"v=2"),
        ("Basic dTpw", {}, {"Authorization": "Basic dTpw"}, b"v=2"),
        ("abc\n", {"token_header": "X-API-Key"}, {"X-API-Key": "abc"}, b"v=2"),
        ("abc", {"token_parameter": "key"}, {}, b"v=2&key=abc"),
    ],
)
def test_where_the_credential_goes(monkeypatch, token, options, headers, query):
    monkeypatch.setenv("MINE", token)
    address = read_address("http://127.0.0.1/p?v=2#x", make_config({"token_env": "MINE", **options}))
    assert (address.headers, address.url.query, address.shown) == (headers, query, "http://127.0.0.1/p")


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("https://me:hunter22@models.invalid/", {}, "holds a credential"),
        ("https://models.invalid/?api_key=hunter22", {}, "holds a credential"),
        ("ftp://me:hunter22@models.invalid/", {}, "cannot be read"),
        ("https://me:hunter22/", {}, "cannot be read"),
        ("http://models.invalid/", {}, "unencrypted"),
        ("http://127.0.0.1/", {"env_proxy": True}, "unencrypted"),
        ("https://models.invalid/", {"token_env": "hunter22"}, "not set"),
        ("https://models.invalid/", {"token_env": "sk-hunter22"}, "takes a name"),
        ("https://models.invalid/", {"token_header": "X-Key: hunter22"}, "takes a name"),
    ],
)
def test_unsafe_addresses_are_refused_unshown(monkeypatch, url, options, message):
    """Reading an address opens no connection."""
    monkeypatch.setenv("BRINELL_TOKEN", "hunter22")
    with pytest.raises(InputError, match=message) as refusal:
        read_address(url, make_config(options))
    assert "hunter22" not in str(refusal.value)


@pytest.mark.parametrize(
    "echo",
    [
        lambda text: Raw(500, text.encode()),
        lambda text: Raw(400, b"x" * 180 + text.encode(), {"X-Echo": text}),
        lambda text: Raw(400, base64.b64encode(text.encode())),
        lambda text: Raw(302, headers={"Location": f"/login/{text}"}),
        lambda text: Raw(200, headers={f"no header {text}": 1}),
        lambda text: {"label": text},
    ],
)
def test_an_echoed_credential_is_in_no_error_and_no_log(monkeypatch, caplog, echo):
    monkeypatch.setenv("BRINELL_TOKEN", TOKEN)
    caplog.set_level(logging.DEBUG)
    echoing = Server(LINEAR, fault=lambda request: echo(f"{request.headers['Authorization']} {request.path}"))
    with echoing as server, pytest.raises(ServiceError) as failure:
        connect(f"{server.url}?code={CODE}", classes=NAMES, retries=1)
    written = "".join(traceback.format_exception(failure.value)) + caplog.text
    hidden = TOKEN[:7], TOKEN[-7:], CODE[:6], base64.b64encode(f"Bearer {TOKEN}".encode()).decode()[16:28]
    assert "***" in written
    assert not [piece for piece in hidden if piece in written]
    assert failure.value.__context__ is None
