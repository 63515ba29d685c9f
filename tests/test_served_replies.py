"""The ways of sending images to a URL, and of reading its replies."""

import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from brinell.config import make_config
from brinell.data.class_count import all_classes
from brinell.errors import InputError
from brinell.models.load import load_network
from brinell.models.prepare import prepare
from brinell.models.served.answers import Keys, read_answer
from brinell.models.served.faults import Garbled
from brinell.models.served.reading import learn
from brinell.models.served.tensors import Layout
from tests.linear import Linear
from tests.serving import FAST, NAMES, Server, ranked

LINEAR = Linear(classes=5, count=11, scale=0.7)
LOGITS = LINEAR(LINEAR.images).detach()
KEYS = Keys.named(None, None)


def connect(url, images=LINEAR.images, **options):
    config = make_config(FAST | options)
    network = load_network(url, config)
    return network, prepare(network, [], images, config)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, None),
        ({"protocol": "multipart", "request_field": "photo", "request_extra": '{"k": 5}'}, {"photo", "k"}),
        ({"protocol": "base64"}, {"image"}),
        ({"protocol": "base64", "request_field": "in.b64", "request_extra": {"in": {"a": 1}, "k": 5}}, {"in", "k"}),
    ],
)
def test_a_file_endpoint_gets_lossless_eight_bit_images(options, expected):
    with Server(LINEAR) as server:
        model = connect(server.url, **options)[1].model
        assert server.images == 7
        assert torch.allclose(model.logits(LINEAR.images + 0.4 / 255), LOGITS, atol=1e-5)
        sent = server.requests[0].json
    assert (model.eight_bit, model.served, model.access, model.stand_in) == (True, True, "scores", None)
    assert (sent and set(sent)) == expected


def test_a_list_in_the_request_path_batches_images():
    with Server(LINEAR, lambda logits: {"model": "m", "predictions": logits.tolist()}) as server:
        model = connect(server.url, protocol="base64", request_field="instances[].b64", batch_size=4)[1].model
        assert torch.allclose(model.logits(LINEAR.images), LOGITS, atol=1e-5)
    assert sorted(len(request.json["instances"]) for request in server.requests[2:]) == [3, 4, 4]


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(
    ("datatype", "shape", "sent"),
    [
        ("FP32", [-1, 3, 8, 8], [[11, 3, 8, 8]]),
        ("FP64", [-1, -1, -1, 3], [[11, 8, 8, 3]]),
        ("UINT8", [4, 8, 8, 3], [[4, 8, 8, 3]] * 3),
        ("FP32", [3, 8, 8], [[3, 8, 8]] * 11),
    ],
)
def test_metadata_decides_how_tensors_are_sent(datatype, shape, sent, binary):
    with Server(LINEAR, inputs=[{"name": "px", "datatype": datatype, "shape": shape}], binary=binary) as server:
        network, prepared = connect(server.v2)
        probes = len(server.requests)
        assert torch.allclose(prepared.model.logits(LINEAR.images), LOGITS, atol=1e-5)
    tensors = [request.json["inputs"][0] for request in server.requests[probes:]]
    assert [tensor["shape"] for tensor in tensors] == sent
    assert {(each["name"], each["datatype"], "data" not in each) for each in tensors} == {("px", datatype, binary)}
    assert (network.eight_bit, network.channels) == (datatype == "UINT8", 3)
    assert network.service.ledger.spent.images == server.images


@pytest.mark.parametrize("protocol", ["v2-json", "v2-binary"])
def test_floats_arrive_exactly_and_normalised(protocol):
    images = torch.rand(5, 3, 8, 8, generator=torch.Generator().manual_seed(0)) ** 8
    with Server(LINEAR) as server:
        connect(server.v2 + "/infer", protocol=protocol, mean=0.5, std=0.25)[1].model.logits(images)
    assert torch.equal(server.requests[-1].images, (images - 0.5) / 0.25)


@pytest.mark.parametrize(
    ("shape", "axes", "batch", "channels", "size"),
    [
        ((-1, 28, 28), "NHW", None, 1, (28, 28)),
        ((28, 20, 1), "HWC", 1, 1, (28, 20)),
        ((1, 1, 28, 28), "NCHW", 1, 1, (28, 28)),
        ((-1, 784), "NV", None, None, None),
    ],
)
def test_layouts_of_grey_images(shape, axes, batch, channels, size):
    layout, image = Layout.of(shape), np.arange(math.prod(size or (28, 28))).reshape(1, 1, *size or (28, 28))
    assert (layout.axes, layout.batch, layout.channels, layout.size) == (axes, batch, channels, size)
    assert layout.arrange(image).shape == tuple(map(abs, shape))
    assert (layout.arrange(image).ravel() == image.ravel()).all()


def columns(logits):
    return dict(zip(("classes", "scores"), zip(*ranked(logits), strict=True), strict=True))


@pytest.mark.parametrize(
    ("reply", "options", "kind"),
    [
        (lambda z: {"label": "x", "logits": z[0].tolist()}, {}, "logits"),
        (lambda z: {"predictions": z.softmax(1).tolist()}, {}, "probabilities"),
        (lambda z: (100 * z[0].softmax(0)).tolist(), {}, "probabilities"),
        (lambda z: z.log_softmax(1).tolist(), {}, "log-probabilities"),
        (lambda z: {name.upper().replace(" ", "_"): p for name, p in ranked(z)}, {}, "probabilities"),
        (lambda z: [{"label": name, "score": p} for name, p in ranked(z)], {}, "probabilities"),
        (lambda z: {"result": [[p, name] for name, p in ranked(z)]}, {}, "probabilities"),
        (columns, {}, "probabilities"),
        (lambda z: {"a": [{"b": z[0].tolist(), "c": [1.5, 2.5]}]}, {"reply_field": "a.0.b"}, "logits"),
        (
            lambda z: {"hits": [{"tag": NAMES.index(name), "p": p} for name, p in ranked(z)]},
            {"label_field": "tag", "score_field": "p"},
            "probabilities",
        ),
    ],
)
def test_every_form_of_reply_gives_the_same_probabilities(reply, options, kind):
    with Server(LINEAR, reply) as server:
        prepared = connect(server.url, classes=NAMES, **options)[1]
        assert torch.allclose(prepared.model.logits(LINEAR.images).softmax(1), LOGITS.softmax(1), atol=1e-5)
    assert prepared.output_kind == kind


@pytest.mark.parametrize(
    "reply",
    [lambda z: {"label": ranked(z)[0][0]}, lambda z: {"predictions": [int(z.argmax())]}, lambda z: ranked(z)[0][0]],
)
def test_a_label_alone_is_one_hot_and_needs_the_classes(reply):
    with Server(LINEAR, reply) as server:
        prepared = connect(server.url, classes=NAMES)[1]
        assert torch.equal(prepared.model.logits(LINEAR.images), torch.eye(5)[LINEAR.labels])
        with pytest.raises(InputError, match="--classes"):
            connect(server.url)
    assert (prepared.model.access, prepared.output_kind) == ("labels", "labels")


def test_classes_are_learned_only_from_replies_that_name_them_all():
    with Server(LINEAR, lambda z: dict(ranked(z))) as server:
        assert connect(server.url)[0].classes == tuple(sorted(NAMES))
        server.reply = lambda z: dict(zip(NAMES, z[0].tolist(), strict=True))
        assert connect(server.url)[0].classes == NAMES
        server.reply = lambda z: dict(ranked(z, top=2))
        with pytest.raises(InputError, match="--classes"):
            connect(server.url)


def test_a_second_test_set_does_not_change_how_replies_are_read():
    with Server(LINEAR, lambda z: [float(z.sum().sigmoid()) * 0.5 + 0.25]) as server:
        network, _ = connect(server.url)
        server.reply = lambda z: [0.5]
        first = network.service.reading
        prepare(load_network(network, network.service.config), [], LINEAR.images, network.service.config)
    assert (first.decimals, network.service.reading.decimals) == (None, None)


def test_two_lists_of_scores_are_never_guessed_between():
    unclear = Server(LINEAR, lambda z: {"a": z.tolist()[0], "b": [0.5, 0.5]})
    with unclear as server, pytest.raises(InputError, match=r"\(a, b\).*--reply-field"):
        connect(server.url)


def test_a_service_that_answers_at_random_is_seen_to():
    dice = torch.Generator().manual_seed(0)
    with Server(lambda images: LINEAR(images) + torch.randn(5, generator=dice)) as server:
        assert connect(server.v2)[1].model.draws > 1


def test_one_probability_stands_for_two_classes():
    reading = learn([read_answer(each, KEYS) for each in ({"score": 0.2}, [0.9], 1)], make_config({}), str)
    assert torch.tensor(reading.logits([0.25])).softmax(0).tolist() == pytest.approx([0.75, 0.25])
    assert reading.logits(1).argmax() == 1


@given(st.lists(st.floats(-9, 9), min_size=5, max_size=5), st.integers(1, 4), st.sampled_from([1, 2, 9]))
def test_top_few_rounded_keep_the_answer_and_put_the_rest_on_one_floor(values, top, decimals):
    pairs = ranked(torch.tensor([values]), top, decimals)
    answer = read_answer([{"label": name, "score": p} for name, p in pairs], KEYS)
    logits = learn([answer], make_config({"classes": NAMES}), str).logits(answer)
    listed = [NAMES.index(name) for name, p in pairs if p]
    rest = np.delete(logits, listed)
    assert logits.argmax() == listed[0]
    assert np.isfinite(logits).all()
    assert rest.min() == rest.max() < logits[listed].min()
    if decimals == 9:
        assert torch.tensor(logits).softmax(0)[listed[0]] == pytest.approx(pairs[0][1], abs=2e-3)


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["cat", "", "7"]),
    lambda inner: (
        st.lists(inner, max_size=5)
        | st.dictionaries(st.sampled_from(["label", "score", "scores", "labels", "result", "cat", "dog"]), inner)
    ),
)


@given(st.lists(JSON, min_size=4, max_size=4), st.sampled_from(["cat", [0.2] * 5, {"cat": 0.5}, [0.5]]))
def test_any_json_gives_finite_logits_or_is_called_garbled(replies, first):
    reading = learn([first], make_config({"classes": NAMES}), str)
    for reply in replies:
        try:
            logits = reading.logits(read_answer(json.loads(json.dumps(reply)), KEYS))
        except Garbled:
            continue
        assert np.isfinite(logits).all()


@pytest.mark.parametrize("text", ["a\nb\nc", "name\na\nb\nc\n", "id,name\n2,c\n0,a\n1,b", "0,a\n1,b\n2,c", "a,b,c"])
def test_a_class_list_is_read_without_knowing_its_length(tmp_path, text):
    (tmp_path / "classes.txt").write_text(text)
    assert all_classes(tmp_path / "classes.txt", "utf-8") == ("a", "b", "c")
