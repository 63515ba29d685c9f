"""Serve a linear model with KServe, on loopback only. It runs in KServe's own environment: see the Makefile.

The arguments are an .npz of weight, bias and names, and the descriptor of a listening socket.
"""

# ruff: noqa: PLC0415 - KServe is imported once the audit hook is in place
import base64
import io
import socket
import sys


def stay_on_loopback(event, arguments):
    """KServe's own start() binds every interface, for REST and gRPC. This makes sure that nothing does."""
    if event in ("socket.bind", "socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise PermissionError(f"{event} is not expected of this server: {arguments}")


def main():
    import numpy as np
    from kserve import InferOutput, InferResponse, Model, ModelServer
    from kserve.protocol.rest.server import RESTServer
    from kserve.utils.utils import get_predict_response
    from PIL import Image

    saved = dict(np.load(sys.argv[1]))

    def logits(images):
        return (images.reshape(len(images), -1) @ saved["weight"].T + saved["bias"]).astype(np.float32)

    def decoded(files):
        pictures = [Image.open(io.BytesIO(base64.b64decode(f) if isinstance(f, str) else f)) for f in files]
        return np.stack(pictures).transpose(0, 3, 1, 2) / 255

    class Bare(Model):
        """As most people write one: it gives no metadata."""

        def predict(self, payload, headers=None):
            return get_predict_response(payload, self.answer(payload.inputs[0].as_numpy()), self.name)

        def answer(self, images):
            return logits(images)

    class Described(Bare):
        def get_input_types(self):
            return [{"name": "pixels", "datatype": "UINT8", "shape": [4, 8, 8, 3]}]

        def predict(self, payload, headers=None):
            images = payload.get_input_by_name("pixels").as_numpy().reshape(4, 8, 8, 3)
            scores = logits(images.transpose(0, 3, 1, 2) / 255)
            outputs = [
                InferOutput("features", [4, 2], "FP32", data=scores[:, :2].copy()),
                InferOutput("head", [*scores.shape], "FP32", data=scores),
            ]
            return InferResponse("1", self.name, outputs, use_binary_outputs=payload.use_binary_outputs)

    class Labels(Bare):
        def answer(self, images):
            return saved["names"][logits(images).argmax(1)].tolist()

    class Files(Bare):
        def predict(self, payload, headers=None):
            v1 = isinstance(payload, dict)
            files = [each["image"]["b64"] for each in payload["instances"]] if v1 else payload.inputs[0].as_numpy()
            return get_predict_response(payload, logits(decoded(files)), self.name)

    server = ModelServer(enable_grpc=False)
    for kind in (Bare, Described, Labels, Files):
        model = kind(kind.__name__.lower())
        model.ready = True
        server.register_model(model)
    # Given a socket, uvicorn binds none. Unlike uvloop, asyncio lets the audit hook see every socket.
    rest = RESTServer(
        "kserve.model_server:app", server.dataplane, server.model_repository_extension, 0, event_loop="asyncio"
    )
    rest.run([socket.socket(fileno=int(sys.argv[2]))])


if __name__ == "__main__":
    sys.addaudithook(stay_on_loopback)
    main()
