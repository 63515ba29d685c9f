"""Signals, a full disk and a second process. Each command runs in a fork, which saves importing torch again."""

import os
import resource
import signal
import sqlite3
from pathlib import Path

import numpy as np
import pytest

import brinell.api.running
from benchmarks.stored_results import differences
from benchmarks.workers_kills import finish, start
from brinell.store.database import Store, open_store
from tests.conftest import FACTORY
from tests.linear import Linear

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A command that lacks only its folder, and an unbroken run of it."""
    folder, linear = tmp_path_factory.mktemp("job"), Linear(count=10)
    (folder / "net.py").write_text(FACTORY.format(classes=3))
    np.savez(folder / "images.npz", images=linear.images.permute(0, 2, 3, 1).numpy(), labels=linear.labels.numpy())
    command = ["evaluate", f"{folder / 'net.py'}:build", folder / "images.npz", "--only", "natural"]
    command += ["--corruptions", "brightness", "--out"]
    brinell.evaluate(command[1], command[2], only="natural", corruptions="brightness", out=folder / "whole")
    return command, folder / "whole"


def kill_at_statement(start_of_sql, number=signal.SIGKILL):
    def arm():
        connect = sqlite3.connect

        def traced(*arguments, **settings):
            connection = connect(*arguments, **settings)
            connection.execute("PRAGMA cache_size = 0")  # So that half a transaction reaches the file.
            connection.set_trace_callback(
                lambda sql: sql.strip().startswith(start_of_sql) and os.kill(os.getpid(), number)
            )
            return connection

        sqlite3.connect = traced

    return arm


def kill_in_report():
    Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)


def test_kills_while_the_store_is_made_while_it_is_filled_and_in_the_report(job, tmp_path):
    command, whole = job
    moments = map(
        kill_at_statement, ["BEGIN EXCLUSIVE", "CREATE TABLE blobs", "INSERT INTO header", "REPLACE INTO corr"]
    )
    for arm in [*moments, kill_in_report]:
        assert finish([*command, tmp_path], arm) == -signal.SIGKILL
    assert finish([*command, tmp_path]) == 0
    assert differences(whole, tmp_path) == []
    assert {file.name for file in tmp_path.iterdir()} == {file.name for file in whole.iterdir()}


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_the_run_with_one_sentence(job, tmp_path, capfd, number, status):
    def arm():
        add = Store.add
        Store.add = lambda store, *pieces: (add(store, *pieces), pieces and os.kill(os.getpid(), number))

    assert finish([*job[0], tmp_path], arm) == status
    assert capfd.readouterr().err == "brinell: Stopped. Finished work is stored, and the same command resumes.\n"
    with open_store(tmp_path) as store:
        assert [piece.stage for piece in store.pieces()] == ["clean"]


def test_a_full_disk_is_inconclusive_and_the_run_resumes(job, tmp_path, capfd):
    command, whole = job
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "run.sqlite").touch()
    (tmp_path / "run" / "run.log").write_bytes(b"\n" * 200_000)
    # Too little for the tables, then for a piece, and always for the log.
    for size in (2000, (whole / "run.sqlite").stat().st_size - 1):
        limit = lambda size=size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))  # noqa: E731
        assert finish([*command, tmp_path / "run"], limit) == 3
        error = capfd.readouterr().err
        assert (error.count("\n"), "disk is full" in error, "same command resumes" in error) == (1, True, True)
    assert finish([*command, tmp_path / "run"]) == 0
    assert differences(whole, tmp_path / "run") == []


def test_of_processes_that_start_together_one_makes_the_run(job, tmp_path):
    command, whole = job
    processes = [start([*command, tmp_path]) for _ in range(2)]
    for process in processes:
        process.join()
    assert sorted(process.exitcode for process in processes) in ([0, 0], [0, 2])
    assert differences(whole, tmp_path) == []


def test_reading_a_store_that_was_never_begun_leaves_it_empty(tmp_path):
    (tmp_path / "run.sqlite").touch()
    with pytest.raises(brinell.InputError, match="not finished"):
        brinell.open_run(tmp_path)
    assert (tmp_path / "run.sqlite").read_bytes() == b""
