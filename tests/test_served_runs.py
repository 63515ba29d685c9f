"""Whole runs against a URL."""

import json
import random
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import brinell
from brinell.models.served import client
from brinell.models.served.ledger import Ledger
from tests.linear import Linear
from tests.serving import FAST, NAMES, Raw, Server, ranked

LINEAR = Linear(classes=5, count=12, scale=0.7)
SMALL = {"eps": 6 / 255, "queries": 40, "corruptions": "brightness", **FAST}
FLAGS = ["--eps", "6/255", "--queries", 40, "--corruptions", "brightness", "--rate-limit", "none", "--retries", 1]


@pytest.fixture(autouse=True)
def _no_back_off(monkeypatch):
    monkeypatch.setattr(client, "back_off", lambda failures: 0)


@pytest.fixture
def data(tmp_path):
    pixels = (LINEAR.images * 255).round().byte().permute(0, 2, 3, 1)
    np.savez(tmp_path / "data.npz", images=pixels, labels=LINEAR.labels)
    return tmp_path / "data.npz"


def figures(summary):
    return summary.model_dump(include={"status", "clean", "adversarial", "natural", "ood"})


def test_with_a_tenth_of_replies_failing_results_are_those_of_a_clean_run():
    faults, dice = [Raw(500), Raw(429), Raw(200, b"{"), {"outputs": []}, Raw(200, iter([b"[1"]))], random.Random(0)
    with Server(LINEAR, binary=True) as server:
        clean = brinell.evaluate(server.v2, LINEAR.data, batch_size=4, **SMALL)
        assert server.images == clean.summary.served.sent.images <= clean.summary.served.most_queries
        server.requests.clear()
        server.fault = lambda request: dice.choice(faults) if dice.random() < 0.1 else None
        flaky = brinell.evaluate(server.v2, LINEAR.data, batch_size=4, **SMALL)
    sent = flaky.summary.served.sent
    assert (sent.images, sent.requests) == (server.images, len(server.requests))
    assert sent.retries == sent.requests - clean.summary.served.sent.requests > 0
    assert figures(flaky.summary) == figures(clean.summary)
    assert np.array_equal(flaky.distances, clean.distances)


def test_a_url_gives_the_figures_of_the_model_itself():
    options = SMALL | {"only": "natural,ood"}
    with Server(LINEAR) as server:
        served = brinell.evaluate(server.v2, LINEAR.data, **options).summary
    local = brinell.evaluate(LINEAR, LINEAR.data, **options).summary
    assert (served.clean, served.natural) == (local.clean, local.natural)
    assert [each.auroc for each in served.ood.values()] == [each.auroc for each in local.ood.values()]


@pytest.mark.parametrize("reply", [lambda z: dict(ranked(z, top=2, decimals=2)), lambda z: {"label": ranked(z)[0][0]}])
def test_every_failure_on_a_file_endpoint_is_a_file_that_was_sent(reply):
    options = SMALL | {"eps": 40 / 255, "only": "adversarial", "classes": NAMES, "limit": 4}
    with Server(LINEAR, reply) as server:
        distances = brinell.evaluate(server.url, LINEAR.data, **options).distances
    sent = torch.cat([request.images for request in server.requests])
    assert np.isfinite(distances).any()
    for image, label, distance in zip(*LINEAR.data, distances, strict=False):
        wrong = sent[LINEAR(sent).argmax(1) != label]
        assert np.isinf(distance) or ((wrong - image).abs().amax((1, 2, 3)) - distance).abs().min() < 1e-6


def test_a_service_that_fails_ends_inconclusive_and_the_resume_asks_nothing_twice(cli, data, tmp_path):
    with Server(LINEAR) as server:
        whole = brinell.evaluate(server.v2, data, only="adversarial", **SMALL).summary
        command = ["evaluate", server.v2, data, "--out", tmp_path / "run", "--only", "adversarial", *FLAGS]
        for working, fault in ((0, Raw(200, b"<html>")), (whole.served.sent.requests // 2, Raw(503))):
            server.requests.clear()
            server.fault = lambda request, working=working, fault=fault: fault if request.number >= working else None
            status, _, error = cli(*command)
            assert (status, error.count("brinell: After 2 tries, the service"), "Traceback" in error) == (3, 1, False)
            assert not (tmp_path / "run/summary.json").exists()
        answered = sum(len(request.images) for request in server.requests[:working])
        server.fault, server.model = lambda request: None, lambda images: LINEAR(images)[:, :3]
        status, _, error = cli(*command)
        assert (status, "does not hold a list of 5 scores" in error) == (3, True)
        server.requests.clear()
        server.model = LINEAR
        assert cli(*command)[0] == 0
    set_up = 7 + len(LINEAR.images)
    assert answered + server.images <= whole.served.sent.images + set_up
    assert figures(brinell.open_run(tmp_path / "run").summary) == figures(whole)


def test_a_budget_that_cannot_fit_is_refused_first_and_one_that_runs_out_can_be_raised(cli, data, tmp_path):
    with Server(LINEAR) as server:
        command = ["evaluate", server.v2, data, "--out", tmp_path / "run", "--only", "adversarial", *FLAGS, "--budget"]
        status, _, error = cli(*command, 20)
        assert (status, server.images) == (2, 7)
        assert "its budget is 20: pass --budget" in error
        for _ in range(2):
            status, _, error = cli(*command, 100)
            assert (status, "raise --budget" in error) == (3, True)
            assert server.images <= 100
        assert cli(*command, 1000)[0] == 0
    assert json.loads((tmp_path / "run/summary.json").read_text())["served"]["sent"]["images"] == server.images


def test_a_request_is_counted_before_it_is_sent_so_a_killed_run_loses_no_count(data, tmp_path):
    with Server(LINEAR, fault=lambda request: run.kill() if request.number == 30 else None) as server:
        arguments = ["evaluate", server.url, data, "--out", tmp_path / "run", "--concurrency", 1, *FLAGS]
        run = subprocess.Popen([sys.executable, "-m", "brinell", *map(str, arguments)])
        assert run.wait(300) == -9
    assert Ledger(tmp_path / "run", 1).spent.images == server.images == 31


def test_check_and_the_log_state_the_queries_beforehand(cli, data, caplog):
    with Server(LINEAR) as server:
        status, shown, _ = cli("check", server.v2, data, *FLAGS, "--budget", 100)
        assert server.images == 7 + 12
        queries = brinell.check(server.v2, data, **SMALL).queries
        sent = brinell.evaluate(server.v2, data, **SMALL).summary.served.sent.images
    assert (status, f"pass --budget {queries.most}" in shown) == (0, True)
    assert queries.sentence(server.v2) in caplog.text
    assert sent <= queries.most


def test_a_sweep_sends_the_next_strengths_while_one_is_unanswered():
    """Each strength is one request, and the first two wait for each other."""
    # Before them, two meet the service, one checks the labels, and two are about the clean images.
    first, together = 5, threading.Barrier(2, timeout=60)

    def wait(request):
        if request.number in (first, first + 1):
            together.wait()

    with Server(LINEAR, fault=wait) as server:
        brinell.evaluate(server.v2, LINEAR.data, only="natural", retries=0, timeout=90, **SMALL)
    assert len(server.requests) > first + 1
    assert not together.broken


def test_a_resume_allows_for_a_servers_jitter_and_refuses_another_model(tmp_path):
    options = {"out": tmp_path, "only": "natural", **SMALL}
    with Server(lambda images: LINEAR(images) + 0.01 * torch.rand(5)) as server:
        first, again = (brinell.evaluate(server.v2, LINEAR.data, **options).summary for _ in range(2))
        assert (again.model.sha256, again.model.random) == (first.model.sha256, False)
        server.model = lambda images: 1.5 * LINEAR(images)
        with pytest.raises(brinell.InputError, match="differs in its model"):
            brinell.evaluate(server.v2, LINEAR.data, **options)


def test_the_stated_queries_cover_a_case_library_and_second_looks(tmp_path):
    options = SMALL | {"only": "natural", "corruptions": "noise,brightness", "cases": tmp_path}
    stated = []
    with Server(LINEAR) as server:
        for _ in range(2):
            stated.append(brinell.check(server.v2, LINEAR.data, **options).queries)
            summary = brinell.evaluate(server.v2, LINEAR.data, **options).summary
            assert summary.served.sent.images <= summary.served.most_queries == stated[-1].most
    assert stated[1].fixed - stated[0].fixed == 2 * summary.cases.library_cases > 0


def test_a_shifted_set_shares_the_budget_the_announcement_and_the_journal(tmp_path, caplog):
    options = SMALL | {"only": "natural", "shifted": (1 - LINEAR.images, LINEAR.labels), "retries": 0}
    with Server(LINEAR) as server:
        whole = brinell.evaluate(server.v2, LINEAR.data, **options).summary
        sent, last = server.images, len(server.requests) - 1
        assert whole.served.sent.images == whole.shifted.served.sent.images == sent
        assert caplog.text.count("The run will send") == 1
        assert brinell.check(server.v2, LINEAR.data, **options).queries.sentence(server.v2) in caplog.text
        server.requests.clear()
        server.fault = lambda request: Raw(503) if request.number == last else None
        with pytest.raises(ConnectionError):
            brinell.evaluate(server.v2, LINEAR.data, out=tmp_path, **options)
        resumed = brinell.evaluate(server.v2, LINEAR.data, out=tmp_path, **options).summary
    assert resumed.served.sent.images == server.images == sent + len(server.requests[last].images) + 2 * (7 + 12)
    assert (figures(resumed), figures(resumed.shifted)) == (figures(whole), figures(whole.shifted))
    assert not Ledger(tmp_path, 1).connection.execute("SELECT * FROM answers").fetchall()


def test_no_file_holds_a_credential_or_a_query_string(cli, data, tmp_path, monkeypatch):
    monkeypatch.setenv("BRINELL_TOKEN", "t0ps3cr3t-token")

    def echo(request):
        return Raw(500, f"{request.headers} {request.path}".encode()) if request.number in (25, 26) else None

    with Server(LINEAR, fault=echo) as server:
        url, out = f"{server.url}?code=qu3ry-s3cr3t", tmp_path / "run"
        runs = [
            cli("evaluate", url, data, "--out", out, "--only", "ood", "--concurrency", 1, *FLAGS[:-1], n)
            for n in (0, 2)
        ]
    assert [status for status, *_ in runs] == [3, 0]
    assert server.requests[0].headers["Authorization"] == "Bearer t0ps3cr3t-token"
    assert server.requests[0].path.endswith("?code=qu3ry-s3cr3t")
    written = repr(runs).encode() + b"".join(file.read_bytes() for file in out.rglob("*") if file.is_file())
    assert b"Bearer ***" in written
    assert b"s3cr3t" not in written
