"""Against a real KServe model server. `make kserve` installs it."""

import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import brinell
from brinell.errors import InputError
from brinell.models.served.faults import ServiceError
from tests.serving import FAST, NAMES
from tests.test_served_replies import LINEAR, LOGITS, connect

PYTHON = Path(__file__).parents[1] / ".venv/kserve/bin/python"


@pytest.fixture(scope="module")
def kserve(tmp_path_factory):
    assert PYTHON.exists(), "run make kserve"
    saved = tmp_path_factory.mktemp("kserve") / "linear.npz"
    np.savez(saved, weight=LINEAR.weight.detach(), bias=LINEAR.bias.detach(), names=NAMES)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [PYTHON, Path(__file__).with_name("kserve_server.py"), saved, str(listener.fileno())]
        # No variable reaches it that could switch telemetry on.
        server = subprocess.Popen(command, pass_fds=[listener.fileno()], env={"OMP_NUM_THREADS": "1"})
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        connect(f"{origin}/v2/models/bare", timeout=300)
        yield origin
    finally:
        server.kill()
        server.wait()


@pytest.mark.parametrize("protocol", ["v2", "v2-binary"])
@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("bare", {}, 1e-4),
        ("bare/infer", {"input_shape": "N,192", "input_type": "fp64"}, 1e-4),
        ("bare", {"input_type": "fp16"}, 0.02),
        ("described", {"output": "head"}, 1e-4),
    ],
)
def test_scores(kserve, name, options, tolerance, protocol):
    model = connect(f"{kserve}/v2/models/{name}", protocol=protocol, **options)[1].model
    assert torch.allclose(model.logits(LINEAR.images), LOGITS, atol=tolerance)


@pytest.mark.parametrize("protocol", ["v2-json", "v2-binary"])
def test_labels(kserve, protocol):
    model = connect(f"{kserve}/v2/models/labels", protocol=protocol, classes=NAMES)[1].model
    assert torch.equal(model.logits(LINEAR.images), torch.eye(5)[LINEAR.labels])


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("v1/models/files:predict", {"protocol": "base64", "request_field": "instances[].image.b64"}),
        # KServe's Python server takes binary BYTES only if they are text, so files go in JSON.
        ("v2/models/files", {"input_type": "bytes"}),
    ],
)
def test_image_files(kserve, path, options):
    model = connect(f"{kserve}/{path}", **options)[1].model
    assert torch.allclose(model.logits(LINEAR.images), LOGITS, atol=1e-4)


def test_a_wrong_set_up_is_explained(kserve):
    with pytest.raises(ServiceError, match=r"HTTP 404.*does not exist.*check the URL"):
        connect(f"{kserve}/v2/models/other")
    with pytest.raises(InputError, match=r"features, head.*--output"):
        connect(f"{kserve}/v2/models/described")


def test_an_attack_finds_failures_and_none_closer_than_the_exact_distance(kserve):
    options = {"eps": LINEAR.eps, "only": "adversarial", "protocol": "v2-binary", "queries": 100}
    results = brinell.evaluate(f"{kserve}/v2/models/bare", LINEAR.data, **FAST, **options)
    assert np.isfinite(results.distances).any()
    assert (results.distances >= LINEAR.distances.numpy() - 1e-6).all()
