"""Real worker processes, and a real Dask cluster on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest
import torch

import brinell
from brinell.execution.cluster import Cluster
from brinell.execution.launcher import Launch
from brinell.execution.processes import Processes
from brinell.execution.staffing import Staffing
from brinell.models.isolation import on_threads
from tests.conftest import FACTORY
from tests.test_workers_shipping import forget_project, write_project
from tests.workers import CHEAP, ready, stored

UNSENDABLE = """
def unsendable():
    model = build()
    model.numbers = (number for number in range(3))
    return model
"""
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


def eventually(condition):
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def dying_once(marker):
    """A kind of bad photo that kills the first worker to apply it."""
    main = os.getpid()

    def dim(images, strength):
        if os.getpid() != main and not marker.exists():
            marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return images * (1 - strength)

    return dim


def test_local_workers_lose_nothing_when_one_is_killed(linear, tmp_path):
    options = CHEAP | {"corruptions": dying_once(tmp_path / "died")}
    others = set(psutil.Process().children(recursive=True))
    with closing(Processes(2, 1, linear)) as crew:
        assert stored(linear, linear.data, crew, **options) == stored(linear, linear.data, **options)
        workers = set(psutil.Process().children(recursive=True)) - others
        assert len(workers) >= 2
        assert not any(worker.net_connections("inet") for worker in workers)
    assert (tmp_path / "died").exists()
    assert not any(worker.is_running() for worker in workers)


@pytest.fixture
def idle_workers(monkeypatch):
    """They are forked at once, before any import."""
    monkeypatch.setattr("brinell.execution.processes.Launch", lambda count, _, env: Launch(count, [], env))


def test_workers_that_keep_dying_end_the_run(idle_workers):
    with closing(Processes(1, 1, None)) as crew, pytest.raises(ChildProcessError, match="died 3 times"):  # noqa: PT012
        while True:
            for launcher in psutil.Process().children():
                for worker in launcher.children():
                    worker.kill()
            list(crew.news(0.05))


def test_each_worker_sees_one_gpu(idle_workers):
    with closing(Processes(3, 1, None, gpus=["4", "6"])):
        launchers = eventually(
            lambda: [each for each in psutil.Process().children() if "launcher" in str(each.cmdline())]
        )
        assert sorted(each.environ()["CUDA_VISIBLE_DEVICES"] for each in launchers) == ["4", "4", "6"]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_workers_end_with_a_script_that_has_no_main_guard(tmp_path, stop):
    script = "import time\nfrom brinell.execution.launcher import Launch\nprint('once', flush=True)\n"
    (tmp_path / "job.py").write_text(script + "launch = Launch(2, [], {})\ntime.sleep(600)")
    with subprocess.Popen([sys.executable, tmp_path / "job.py"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        eventually(lambda: len(psutil.Process(job.pid).children(recursive=True)) == 3)
        job.send_signal(stop)
        # The workers hold the pipe too, so it closes only when all have ended.
        assert job.communicate(timeout=300)[0] == b"once\n"


class Counting(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.calls = model, 0

    def forward(self, images):
        self.calls += 1
        return self.model(images)


def hooked(model, hook):
    model.register_forward_hook(hook)
    return model


def recording(model):
    last = {}
    return hooked(model, lambda _module, _inputs, output: last.update(output=output.detach()))


def counting(model):
    sizes = []
    return lambda images: sizes.append(len(images)) or model(images)


@pytest.mark.parametrize(
    ("wrap", "copied"),
    [
        (lambda model: model, True),
        (lambda model: lambda images: model(images * 0.9), True),
        (lambda model: hooked(model, lambda _module, _inputs, output: 2 * output), True),
        *((wrap, False) for wrap in (recording, counting, Counting)),
    ],
)
def test_a_long_run_gets_workers_unless_the_model_notes_its_calls(idle_workers, linear, monkeypatch, wrap, copied):
    monkeypatch.setattr("brinell.execution.staffing._SECONDS_WORTH_WORKERS", 0)
    model = wrap(linear)
    with ready(model, linear.data, only="ood") as (setup, _), closing(Staffing(setup.config, model)) as staffing:
        assert isinstance(staffing.crew(setup, 2, 1.0), Processes) == copied


def test_a_long_run_gets_workers_unasked_and_goes_on_without_them(idle_workers, linear, tmp_path, monkeypatch, caplog):
    (tmp_path / "net.py").write_text(FACTORY.format(classes=3) + UNSENDABLE)
    monkeypatch.setattr("brinell.execution.staffing._SECONDS_WORTH_WORKERS", 0)
    with on_threads(2), caplog.at_level("INFO"):
        run = brinell.evaluate(f"{tmp_path / 'net.py'}:unsendable", linear.data, only="ood", allow_chance=True)
    assert "Starting 2 workers" in caplog.text
    assert "Going on without workers" in caplog.text
    assert run.summary.clean.total == 40


def test_a_finished_run_starts_no_workers(linear, tmp_path, monkeypatch):
    brinell.evaluate(linear, linear.data, only="ood", out=tmp_path)
    monkeypatch.delattr(Staffing, "crew")
    assert brinell.evaluate(linear, linear.data, only="ood", out=tmp_path).summary.reused


def test_a_served_model_and_a_short_run_stay_in_this_process(idle_workers, linear):
    with ready(linear, linear.data, workers="auto", only="ood") as (setup, _):
        assert Staffing(setup.config, linear).crew(setup, 8, 1.0) is None
        setup.prepared.model.served = True
        assert Staffing(setup.config.model_copy(update={"workers": 2}), linear).crew(setup, 8, 1.0) is None


@pytest.fixture
def dask(tmp_path):
    with ExitStack() as stack:

        def start(*arguments):
            folder = tmp_path / f"machine {len([*tmp_path.glob('machine *')])}"
            folder.mkdir()
            command = [Path(sys.executable).with_name("dask"), *arguments, *LOOPBACK]
            only_brinell = str(Path(brinell.__file__).parents[1])
            environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(folder), "PYTHONPATH": only_brinell}
            process = stack.enter_context(
                subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        yield start


def test_a_cluster_from_no_workers_over_a_killed_one_to_a_dead_scheduler(dask, linear, tmp_path, monkeypatch):
    scheduler = dask("scheduler", "--port", "0", "--scheduler-file", file := tmp_path / "scheduler.json")
    address = json.loads(eventually(lambda: file.exists() and file.read_text().endswith("}") and file.read_text()))[
        "address"
    ]
    options = CHEAP | write_project(tmp_path / "own", linear)
    options["corruptions"] = [options["corruptions"], dying_once(tmp_path / "died")]
    monkeypatch.chdir(tmp_path / "own")
    alone = stored("net.py:build", linear.data, **options)
    with closing(Cluster(address, 2)) as crew, pytest.raises(ConnectionError, match="has had no worker for 2 s"):
        stored("net.py:build", linear.data, crew, **options)

    workers = [dask("worker", address, "--nthreads", "2", "--no-nanny") for _ in range(2)]
    with closing(Cluster(address, 300)) as crew:
        assert stored("net.py:build", linear.data, crew, **options) == alone
    assert [worker.pid for worker in workers if worker.poll()] == [int((tmp_path / "died").read_text())]

    with closing(Cluster(address, 2)) as crew, pytest.raises(ConnectionError, match="must be running"):  # noqa: PT012
        crew.brief(b"")
        scheduler.kill()
        while True:
            list(crew.news(0.1))
    forget_project()


def test_a_run_without_its_scheduler_ends_inconclusive_and_resumes(cli, linear, save_factory, save_folders, tmp_path):
    name, *weights = save_factory(linear)
    command = ["evaluate", name, save_folders(linear, "012"), *weights, "--only", "ood", "--out", tmp_path / "run"]
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        status, _, error = cli(*command, "--cluster", address, "--cluster-wait", "0.5")
    assert (status, error.count("\n"), address in error, "same command resumes" in error) == (3, 1, True, True)
    assert cli(*command)[0] == 0


def test_a_missing_extra_is_named(linear, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(brinell.InputError, match=r'pip install "\.\[cluster\]"'):
        brinell.evaluate(linear, linear.data, cluster="127.0.0.1:8786")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "--workers cannot be"),
        ({"cluster": "http://127.0.0.1/status"}, "such as tcp://"),
        ({"cluster": "127.0.0.1:8786", "workers": 2}, "give one of them"),
    ],
)
def test_bad_options_are_refused(linear, options, message):
    with pytest.raises(brinell.InputError, match=message):
        brinell.evaluate(linear, linear.data, **options)
