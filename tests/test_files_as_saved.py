"""Settings, encodings and the limits on what is read."""

import io
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

import brinell
from brinell.cli.main import main
from brinell.config import make_config
from brinell.data.classes import read_classes
from brinell.data.pictures import read_files


def settings(tmp_path, text):
    (tmp_path / "brinell.toml").write_bytes(text.encode())
    return make_config({}, tmp_path / "brinell.toml")


def test_settings_as_people_save_them(tmp_path):
    tidy = settings(tmp_path, 'eps = [0.01, "8/255"]\nonly = ["natural"]\ncosts = "a/b.csv"\noutput_kind = "logits"')
    text = (
        "\ufeff# Title\r\n\r\n  EPS = '0,01; 8/255'\r\nOnly=[' Natural']\r\ncosts = ' a\\b.csv'\r\nOutput-Kind='Logits'"
    )
    assert settings(tmp_path, text) == tidy


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('costs = "data\\costs.csv"\n', "backslash"),
        ('costs = "data\\table.csv"\n', "backslash"),
        ("Release settings\nseed = 1\n", "title .* 'Release settings'"),
        ('only = ["natural"; "ood"]\n', "commas"),
        ("seed = 1\neps = 8/255", "fractions in quotes"),
        ("exposure = \u201cpublic\u201d", "plain quote"),
        ("seed = 1\nSeed = 2", "one setting twice"),
        ('eps = ["0,01", "0,02"]', "decimal comma"),
        ('norm = "l2"\neps = "0,5"', "decimal comma"),
        ('out = "runs/v1"', "on the command line"),
    ],
)
def test_settings_that_are_not_toml_name_the_cause(tmp_path, text, cause):
    with pytest.raises(brinell.InputError, match=cause):
        settings(tmp_path, text)


def test_only_files_are_taken_from_the_settings_folder(tmp_path):
    names = [f"class number {number}" for number in range(40)]
    config = settings(tmp_path, f'surrogate = ["a.ts", "b.ONNX", "hf:c/d.pt"]\nclasses = "{",".join(names)}"')
    assert config.surrogate == (str(tmp_path / "a.ts"), str(tmp_path / "b.ONNX"), "hf:c/d.pt")
    assert read_classes(config.classes, 40) == tuple(names)


def test_one_settings_file_serves_any_only_and_flags_that_do_nothing_are_named(cli, linear, save_factory, save_folders):
    folder = save_folders(linear, ["0", "1", "2"])
    (folder.parent / "brinell.toml").write_text("certify = true\nreject = 0.1")
    arguments = [
        "check",
        *save_factory(linear),
        folder,
        "--config",
        folder.parent / "brinell.toml",
        "--only",
        "natural",
    ]
    status, _, errors = cli(*arguments, "--eps", "1/255", "--ood", "nowhere", "--corruptions", "jpeg")
    assert (status, errors) == (0, "brinell: Not used, as --only leaves out their test: --eps, --ood.\n")
    assert make_config({"only": "adversarial"}, folder.parent / "brinell.toml").certification == "bounds"


def test_a_log_in_a_local_encoding_takes_any_class_name(linear, save_factory, save_folders, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(log := io.BytesIO(), "cp1252", write_through=True))
    arguments = ["check", *save_factory(linear), save_folders(linear, ["0", "1", "2"]), "--classes", "猫,b,c"]
    assert main([*map(str, arguments)]) == 0
    assert b"\\u732b" in log.getvalue()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_tables_in_another_encoding_say_how_to_pass_it(linear, save_folders, encoding):
    names = ["café", "Straße", "niño"]
    folder = save_folders(linear, ["0", "1", "2"])
    rows = [f"{label}/{index:03}.png;{names[label]}" for index, label in enumerate(linear.labels.tolist())]
    for name, lines in {"labels": rows, "classes": names, "costs": ["true;predicted;severity", "café;niño;2"]}.items():
        (folder / f"{name}.csv").write_text("\n".join(lines), encoding=encoding)
    options = {"classes": folder / "classes.csv", "costs": folder / "costs.csv"}
    with pytest.raises(brinell.InputError, match=f"--encoding {encoding}"):
        brinell.check(linear, folder / "labels.csv", **options)
    found = brinell.check(linear, folder / "labels.csv", encoding=encoding, **options)
    assert (found.classes, found.correct, found.costs.listed) == (tuple(names), found.tried, {0: {2: 2}})
    with pytest.raises(brinell.InputError, match="no text encoding 'hex'"):
        brinell.check(linear, folder / "labels.csv", encoding="hex")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("tench, Tinca tinca\ngoldfish\n", ("tench, Tinca tinca", "goldfish")),
        ('1,"tench, Tinca tinca"\n0,goldfish\n', ("goldfish", "tench, Tinca tinca")),
        ("1\n0\n", ("1", "0")),
        ("name\nlabel\n", ("name", "label")),
    ],
)
def test_class_lists_keep_what_belongs_to_a_name(tmp_path, text, names):
    (tmp_path / "classes.txt").write_text(text)
    assert read_classes(tmp_path / "classes.txt", 2, "utf-8") == names


@pytest.mark.parametrize("text", ["0,a\n1,b\n2,c\n", "Title\na\nb\n"])
def test_a_class_list_with_a_row_too_many_is_refused(tmp_path, text):
    (tmp_path / "classes.txt").write_text(text)
    with pytest.raises(brinell.InputError, match="names 3 classes"):
        read_classes(tmp_path / "classes.txt", 2, "utf-8")


def test_a_transparent_shade_of_a_16_bit_image_is_white(tmp_path):
    Image.fromarray(np.array([[257, 514]], np.uint16)).save(tmp_path / "deep.png", transparency=257)
    (item,) = read_files([tmp_path / "deep.png"])
    assert np.asarray(item.image).tolist() == [[255, 2]]


@pytest.mark.parametrize(
    ("name", "values", "levels"),
    [
        ("dark.pgm", np.uint16([0, 128, 255]), [0, 0, 1]),
        ("whole.tif", np.int32([0, 128, 255]), [0, 128, 255]),
        ("ringing.tif", np.float32([-0.01, 0.2, 1.01]), [0, 51, 255]),
        ("deep.tif", np.float32([0, 257 * 128, 65535]), [0, 128, 255]),
        ("signed.tif", np.int32([-1000, 0, 400]), None),
        ("deeper.tif", np.int32([0, 1, 70000]), None),
    ],
)
def test_deep_pixels_are_scaled_or_refused_and_never_clipped(tmp_path, name, values, levels):
    Image.fromarray(values[None]).save(tmp_path / name)
    if levels:
        assert [np.asarray(item.image).tolist() for item in read_files([tmp_path / name])] == [[levels]]
    else:
        with pytest.raises(brinell.InputError, match=f"range from {values[0]} to {values[-1]}"):
            [*read_files([tmp_path / name])]


def test_a_photo_with_a_damaged_exif_tag_is_still_turned(tmp_path):
    # Orientation 6, and text where the resolution should be a fraction.
    tags = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    Image.new("L", (2, 1)).save(tmp_path / "odd.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\x02\0" + tags + bytes(4))
    assert [item.image.size for item in read_files([tmp_path / "odd.jpg"])] == [(1, 2)]


def test_every_damaged_image_is_named(linear, save_folders):
    folder = save_folders(linear, ["0", "1", "2"])
    damaged = sorted(folder.glob("*/*.png"))[::4]
    for file in damaged:
        file.write_bytes(file.read_bytes()[:60])
    with pytest.raises(brinell.InputError) as refusal:
        brinell.evaluate(linear, folder)
    assert [file for file in sorted(folder.glob("*/*.png")) if str(file) in str(refusal.value)] == damaged


def claims(shape, dtype="u1"):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    return header.getvalue()


UNDER_A_CAP = """
import resource, sys
from contextlib import ExitStack
from brinell import InputError
from brinell.data.selection import open_source
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**28,) * 2)
for data in sys.argv[1:]:
    try:
        list(open_source(data, ExitStack(), labelled=True, limit=None, encoding="utf-8").read([0]))
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="The memory cap is set through /proc.")
def test_what_is_past_a_limit_is_refused_under_a_memory_cap(tmp_path):
    for name in ("wide/cat", "heavy/cat"):
        (tmp_path / name).mkdir(parents=True)
    Image.new("L", (1, 1)).save(small := io.BytesIO(), "PNG")
    size = b"IHDR" + struct.pack(">II", 20_000, 20_000) + small.getvalue()[24:29]
    huge = small.getvalue()[:12] + size + struct.pack(">I", zlib.crc32(size)) + small.getvalue()[33:]
    (tmp_path / "wide/cat/1.png").write_bytes(huge)
    for name, length in {"heavy/cat/1.png": 2**31, "long.csv": 2**29}.items():
        with (tmp_path / name).open("wb") as sparse:
            sparse.truncate(length)
    one = claims((1, 2, 2, 3)) + bytes(12)
    for name, members in {
        "large.npz": (claims((10**7, 224, 224, 3)), b""),
        "labels.npz": (one, claims((10**10,), "<i8")),
        "short.npz": (one, claims((10**7,), "<i8")),
    }.items():
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for key, content in zip(("images.npy", "labels.npy"), members, strict=True):
                archive.writestr(key, content)
    expected = {
        "wide": "179 million pixels",
        "heavy": "1 GB",
        "long.csv": "256 MB",
        "large.npz": "262,144 MB of images",
        "labels.npz": "256 MB of labels",
        "short.npz": "cut short",
    }
    command = [sys.executable, "-c", UNDER_A_CAP, *expected]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [limit in line for limit, line in zip(expected.values(), lines, strict=True)] == [True] * 6, lines
