import functools
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import jsonschema
import pytest
import torch

import brinell
from brinell.analysis.summary import Summary
from brinell.config import Config
from brinell.store.database import FORMAT, open_store
from tests.linear import Linear

DOCS = Path(__file__).parents[1] / "docs"
STORED = Path(__file__).parent / "stored"


@pytest.fixture
def arguments(linear, save_factory, save_folders):
    name, *weights = save_factory(linear)
    return [name, save_folders(linear, ["0", "1", "2"]), *weights]


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_evaluate_writes_the_run(cli, arguments, linear, tmp_path):
    status, output, _ = cli("evaluate", *arguments, "--ood", arguments[1] / "1", "--out", tmp_path / "run")
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    jsonschema.validate(summary, json.loads((DOCS / "summary.schema.json").read_text()))
    assert status == 0
    assert "40 of 40" in output
    assert {file.name for file in (tmp_path / "run").iterdir()} == {
        *("images.csv", "junit.xml", "report.html", "run.log", "run.sqlite", "summary.json", "summary.md")
    }
    curve = {point["eps"]: point["robust"] for point in summary["adversarial"]["curve"]}
    assert curve == {eps: (linear.distances > eps).sum() for eps in curve}
    assert min(curve) < 1 / 255
    assert {1 / 255, 2 / 255, 4 / 255, 8 / 255, 0.1} <= curve.keys()
    assert summary["ood"]["1"]["confident"]["total"] == (linear.labels == 1).sum()


def test_the_published_schema_and_options_are_current():
    assert json.loads((DOCS / "summary.schema.json").read_text()) == Summary.model_json_schema(mode="serialization")
    reference = (DOCS / "reference.md").read_text()
    assert [name for name in Config.model_fields if f"`--{name.replace('_', '-')}" not in reference] == []


def test_check_says_what_it_understood(cli, arguments):
    status, output, _ = cli("check", *arguments)
    assert status == 0
    for fact in ("net.py:build", "8x8 colour", "40 images", "32 of 32", "about"):
        assert fact in output


def test_flags_override_the_settings_file(cli, arguments, tmp_path):
    (tmp_path / "brinell.toml").write_text('eps = ["2/255", 0.05]\nlimit = 7\nonly = "adversarial"\nweights = "net.pt"')
    cli("evaluate", *arguments[:2], "--config", tmp_path / "brinell.toml", "--limit", 9, "--out", tmp_path / "run")
    summary = brinell.open_run(tmp_path / "run").summary
    assert (summary.clean.correct, summary.adversarial.attack.eps, summary.natural) == (9, (2 / 255, 0.05), {})


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--eps", "8"], "did you mean 8/255"),
        (["--eps", "1/0"], "Cannot read eps"),
        (["--limit", "0"], "--limit cannot be '0'"),
        (["--only", "all"], "--only cannot be"),
        (["--ood", "missing.npz"], "does not exist"),
        (["--classes", "missing.txt"], "Cannot read missing.txt"),
        (["--weights", "missing.pt"], "does not exist"),
        (["--config", "missing.toml"], "Cannot read missing.toml"),
        (["--size", "9"], "failed on 3x9x9 images"),
        (["--mean", "1,2"], "one value for each"),
        (["--device", "cuda:99"], "use --device cpu"),
        (["--colour"], "Unrecognized arguments"),
    ],
)
def test_bad_options_get_one_sentence_and_write_nothing(cli, arguments, tmp_path, extra, message):
    status, output, error = cli("evaluate", *arguments, *extra, "--out", tmp_path / "run")
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert message in error
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("model", ["missing.onnx", "junk.onnx", "net.pt", "net.py:nothing", "timm:no_such_net"])
def test_a_bad_model_gets_one_sentence(cli, arguments, tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    Path("junk.onnx").write_text("not a model")
    status, _, error = cli("check", model, arguments[1])
    assert (status, error.count("\n")) == (2, 1)
    assert all(part in error for part in model.split(":"))


def test_every_damaged_image_is_named_before_any_work(cli, arguments, tmp_path):
    whole = next((arguments[1] / "2").iterdir()).read_bytes()
    (arguments[1] / "1" / "zz-cut.png").write_bytes(whole[:100])
    (arguments[1] / "2" / "zz-empty.jpg").touch()
    status, _, error = cli("evaluate", *arguments, "--out", tmp_path / "run")
    assert (status, "zz-cut.png" in error, "zz-empty.jpg" in error) == (2, True, True)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["report.html", "run.sqlite"])
def test_a_folder_that_holds_something_else_is_left_alone(cli, arguments, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("my own work")
    before = contents(tmp_path / "out")
    for out in (tmp_path / "out", tmp_path / "out" / name, tmp_path / "out" / name / "below"):
        assert cli("evaluate", *arguments, "--out", out)[0] == 2
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"seed": 1}, "seed"),
        ({"eps": 0.02}, "eps"),
        ({"limit": 30}, "data"),
        ({"mean": 0.001}, "preprocessing"),
        ({"model": Linear(scale=2)}, "model"),
        ({"model": torch.nn.Sequential(Linear(), torch.nn.Tanh())}, "model's answers"),
    ],
)
def test_another_run_is_not_overwritten(linear, tmp_path, change, difference):
    same = {"model": linear, "data": linear.data, "eps": 0.01, "only": "adversarial", "effort": "quick"}
    brinell.evaluate(**same, out=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(brinell.InputError, match=f"differs in its {difference}:"):
        brinell.evaluate(**same | change, out=tmp_path)
    assert contents(tmp_path) == before


def test_a_stopped_run_resumes_to_the_same_results(convnet, tmp_path):
    model, images, labels = convnet
    data = images.repeat(9, 1, 1, 1), labels.repeat(9)
    run = functools.partial(brinell.evaluate, model, data, eps="2/255,8/255", corruptions="gaussian_noise", workers=1)

    def interrupt(stage, done, _total):
        if stage == "adversarial" and done > 300:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(out=tmp_path, on_progress=interrupt)
    with pytest.raises(brinell.InputError, match="not finished"):
        brinell.open_run(tmp_path)
    resumed, whole = run(out=tmp_path), run()
    assert (resumed.summary.reused, whole.summary.reused) == (4, 0)
    assert resumed.distances.tolist() == whole.distances.tolist()
    assert (resumed.summary.natural, resumed.summary.adversarial) == (whole.summary.natural, whole.summary.adversarial)


def test_a_run_has_one_writer(linear, tmp_path):
    with open_store(tmp_path, write=True), pytest.raises(brinell.InputError, match="Another process"):
        brinell.evaluate(linear, linear.data, out=tmp_path)


def test_a_later_format_is_refused(linear, tmp_path):
    brinell.evaluate(linear, linear.data, out=tmp_path, only="natural", corruptions="fog")
    with closing(sqlite3.connect(tmp_path / "run.sqlite")) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (2,)
        connection.execute("PRAGMA user_version = 3")
    with pytest.raises(brinell.InputError, match="upgrade Brinell"):
        brinell.open_run(tmp_path)


@pytest.mark.parametrize("table", ["header", "answers"])
def test_a_damaged_store_gets_one_sentence(cli, tmp_path, table):
    with closing(sqlite3.connect(file := tmp_path / "run.sqlite")) as connection:
        connection.executescript((STORED / "format-2.sql").read_text())
        query = "SELECT (rootpage - 1) * page_size FROM sqlite_master, pragma_page_size WHERE name = ?"
        (start,) = connection.execute(query, [table]).fetchone()
    with file.open("r+b") as stream:
        stream.seek(start)
        stream.write(bytes(100))
    status, _, error = cli("report", tmp_path)
    assert (status, error.count("\n"), "run.sqlite is damaged" in error) == (2, 1, True)


def test_the_log_goes_to_its_file_and_not_to_the_callers_handlers(linear, tmp_path, caplog):
    brinell.evaluate(linear, linear.data, out=tmp_path, only="ood")
    assert "Finished: done" in (tmp_path / "run.log").read_text()
    assert not caplog.records


def test_only_the_pictures_of_the_easiest_and_hardest_failures_are_read(linear, monkeypatch):
    monkeypatch.setattr("brinell.evaluation.task.shards", lambda *_: [range(20), range(20, 40)])
    run = brinell.evaluate(linear, linear.data, only="adversarial", eps=0.2, effort="quick")
    ranked = run.distances.argsort(stable=True).tolist()
    assert [picture.position for picture in run._run.pictures] == sorted(ranked[:4] + ranked[-4:])


def holds_all_of(new, old):
    if isinstance(old, dict):
        return all(holds_all_of(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds_all_of, new, old))
    return new == pytest.approx(old)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_run_opens_whole_and_is_left_unchanged(cli, tmp_path, version):
    with closing(sqlite3.connect(file := tmp_path / "run.sqlite")) as connection:
        connection.executescript((STORED / f"format-{version}.sql").read_text())
    before = file.read_bytes()
    assert cli("report", tmp_path)[0] == 0
    old = json.loads((STORED / f"format-{version}.json").read_text())
    # Advice is written anew for each release.
    del old["not_tested"], old["cautions"]
    for item in old.get("checklist", []):
        del item["answer"]
    assert holds_all_of(json.loads((tmp_path / "summary.json").read_text()), old)
    assert file.read_bytes() == before
    with open_store(tmp_path, write=True):
        pass
    assert (file.read_bytes() != before) == (version < FORMAT)
    assert holds_all_of(brinell.open_run(tmp_path).summary.model_dump(mode="json"), old)


def test_report_rewrites_the_same_files_without_torch(linear, tmp_path):
    brinell.evaluate(linear, linear.data, out=tmp_path, corruptions="fog")
    before = contents(tmp_path)
    (tmp_path / "report.html").unlink()
    script = "import sys, brinell.cli.main as m; sys.exit(m.main(sys.argv[1:]) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, "report", tmp_path], check=True)
    assert contents(tmp_path) == before


def test_the_python_example_in_the_docs_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    torch.manual_seed(0)
    exec((DOCS / "your-model.md").read_text().split("```python")[1].split("```")[0], names)
    assert names["run"].summary.adversarial.curve[1].robust == names["result"].robust().sum()


def test_settings_in_another_folder_keep_class_names_and_commas_in_paths(linear, tmp_path):
    folder = tmp_path / "Acme, Inc"
    folder.mkdir()
    (folder / "own.py").write_text("def dark(images, strength):\n    return images * (1 - strength)\n")
    (folder / "brinell.toml").write_text('classes = "cat,dog,eel"\ncorruptions = "fog,own.py:dark"')
    found = brinell.check(linear, linear.data, config=folder / "brinell.toml")
    assert (found.classes, found.corruptions) == (("cat", "dog", "eel"), ("fog", "dark"))


def test_two_arrays_are_two_sets_of_unknown_inputs(linear):
    assert [
        *brinell.check(linear, linear.data, ood=[linear.images[:3], linear.images[:5]]).unknown_images.values()
    ] == [3, 5]


def test_no_formula_starts_after_a_semicolon(linear, tmp_path):
    brinell.evaluate(linear, linear.data, classes=["a;=1+1;", "b", "c"], only="ood", out=tmp_path)
    assert "a;'=1+1;" in (tmp_path / "images.csv").read_text()


def test_a_tiny_headline_eps_or_few_bad_photos_reassure_nobody(linear):
    gaps = brinell.evaluate(linear, linear.data, eps="0.0001,0.05", corruptions="saturate").summary.verdict.gaps
    assert gaps == ["fewer than 5 kinds of bad photo were tested", "eps was too small to tell"]
