from contextlib import ExitStack

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

import brinell
from brinell.data.pictures import read_files
from brinell.data.selection import choose, open_source
from tests.linear import Linear

NAMES = ["dog", "cat", "ant"]


def clean(model, data, **options):
    summary = brinell.evaluate(model, data, only="adversarial", eps=0, **options).summary
    return summary.clean.correct, summary.clean.total


def as_bytes(model):
    return (model.images * 255).round().byte().permute(0, 2, 3, 1).contiguous().numpy()


@pytest.mark.parametrize(
    "form",
    [
        lambda m: m.data,
        lambda m: (as_bytes(m), m.labels.numpy()),
        lambda m: (m.images.numpy(), m.labels.tolist()),
        lambda m: ([Image.fromarray(image) for image in as_bytes(m)], m.labels),
        lambda m: TensorDataset(*m.data),
        lambda m: DataLoader(TensorDataset(*m.data), batch_size=7, shuffle=True),
        lambda m: list(zip(as_bytes(m), m.labels.tolist(), strict=True)),
    ],
)
def test_every_form_in_memory(linear, form):
    assert clean(linear, form(linear)) == (40, 40)
    assert clean(linear, form(linear), limit=9) == (9, 9)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("channels", [1, 3])
def test_npz(tmp_path, save, channels):
    model = Linear(shape=(channels, 8, 6), count=600)
    save(tmp_path / "data.npz", images=as_bytes(model).squeeze(), labels=model.labels.numpy()[:, None])
    assert clean(model, tmp_path / "data.npz") == (600, 600)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.zeros((2, 8, 8, 3), np.uint8)}, "name its arrays images and labels"),
        ({"images": np.zeros((2, 192), np.uint8), "labels": [0, 1]}, r"shape \(2, 192\)"),
        ({"images": np.zeros((2, 8, 8, 3), np.uint8), "labels": [0]}, "each of 2 images"),
        ({"images": np.zeros((2, 8, 8, 3), np.uint8), "labels": [0, 3]}, r"model lacks \(3\)"),
        ({"images": np.zeros((2, 8, 8, 3), np.uint8), "labels": [0, -1]}, r"model lacks \(-1\)"),
        ({"images": np.zeros((2, 8, 8, 3), np.uint8), "labels": np.array([0, 1], object)}, "plain arrays"),
        ({"images": np.full((2, 8, 8, 3), -1.5), "labels": [0, 1]}, "look normalised"),
        ({"images": np.zeros((0, 8, 8, 3), np.uint8), "labels": []}, "holds no images"),
    ],
)
def test_a_bad_npz_is_explained(tmp_path, linear, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(brinell.InputError, match=message):
        clean(linear, tmp_path / "data.npz")


def test_numbered_folders_are_numbers_unless_the_classes_say_otherwise(save_folders):
    model = Linear(classes=12, count=150)
    assert clean(model, save_folders(model, [str(number) for number in range(12)])) == (150, 150)
    as_text = sorted(str(number) for number in range(12))
    folder = save_folders(model, as_text, "as text")
    assert clean(model, folder, classes=as_text) == (150, 150)
    with pytest.raises(brinell.InputError, match="but would be on 150"):
        clean(model, folder)


def test_folders_follow_the_class_names_and_a_wrong_order_stops_the_run(save_folders):
    model = Linear(classes=2)
    folder = save_folders(model, ["dog", "cat"])
    assert clean(model, folder, classes=["Dog", "Cat"]) == (40, 40)
    for command in (brinell.check, brinell.evaluate):
        with pytest.raises(brinell.InputError, match=r"right on 0 of 40 .* --classes"):
            command(model, folder)
    assert clean(model, folder, allow_chance=True) == (0, 40)


def test_a_missing_class_folder_shifts_no_label(linear, save_folders):
    folder = save_folders(linear, ["dog", ".gone", "ant"])
    kept = int((linear.labels != 1).sum())
    assert clean(linear, folder, classes=NAMES) == (kept, kept)
    with pytest.raises(brinell.InputError, match=r"2 labels .* 3 unnamed outputs"):
        clean(linear, folder)
    with pytest.raises(brinell.InputError, match="'ant'"):
        clean(linear, folder, classes=["dog", "cat", "bee"])


def test_a_datasets_own_class_names_are_matched_to_the_models(linear):
    dataset = TensorDataset(linear.images, 2 - linear.labels)
    dataset.classes = NAMES[::-1]
    assert clean(linear, dataset, classes=NAMES) == (40, 40)


def test_chance_accuracy_stops_a_run_and_a_weak_model_does_not():
    model = Linear(classes=10, count=300)
    guesses = torch.randint(10, (300,), generator=torch.Generator().manual_seed(0))
    with pytest.raises(brinell.InputError, match="chance level"):
        clean(model, (model.images, guesses))
    assert clean(model, (model.images, torch.where(torch.arange(300) % 5 == 0, model.labels, guesses)))[0] > 60


@pytest.mark.parametrize(
    "text",
    [
        "dog\ncat\nant",
        "\ufeffdog\r\n\r\n cat \r\nant\r\n",
        "dog; cat; ant\n",
        "My classes\nClass\ndog\ncat\nant\n",
        'Class name;\r\n"dog";\r\n;\r\ncat;\r\nANT;\r\n',
        "Classes, March\nindex;name\n2;ant\n0;dog\n;\n1;cat\n",
        "dog,1\ncat,2\nant,3\n",
        "0 dog\n1 cat\n2 ant\n",
    ],
)
def test_class_lists_as_people_save_them(tmp_path, linear, save_folders, text):
    (tmp_path / "classes.txt").write_bytes(text.encode())
    assert clean(linear, save_folders(linear, NAMES), classes=tmp_path / "classes.txt") == (40, 40)


def test_clutter_in_folders_is_skipped_and_other_files_are_named(linear, save_folders):
    folder = save_folders(linear, NAMES)
    for name in (".DS_Store", "dog/Thumbs.db", "dog/._000.png", "dog/scan.pdf"):
        (folder / name).write_text("x")
    next((folder / "cat").iterdir()).rename(folder / "cat" / "猫.PNG")
    (folder / "cat" / "loop").symlink_to(folder)
    summary = brinell.evaluate(linear, folder, classes=NAMES, only="natural").summary
    assert summary.clean.correct == summary.clean.total == 40
    assert summary.cautions[-1].endswith("not images: dog/scan.pdf.")


def test_mixed_sizes_need_a_size(linear, save_folders):
    folder = save_folders(linear, NAMES)
    Image.new("L", (20, 30)).save(folder / "dog" / "big.png")
    with pytest.raises(brinell.InputError, match=r"dog/big\.png .* --size"):
        clean(linear, folder, classes=NAMES)
    assert clean(linear, folder, classes=NAMES, size=8)[1] == 41


def test_a_grey_model_gets_grey_pictures(save_folders):
    model = Linear(shape=(1, 8, 8))
    assert clean(model, save_folders(model, ["0", "1", "2"])) == (40, 40)


@pytest.mark.parametrize(
    ("top", "row"),
    [
        ("file,label\n", "{file},{name}\n"),
        ("", "{file},{number}\n"),
        ("\ufeffFile Name;Label\r\n", "{file};{name}\r\n;\r\n"),
        ("Test set, March\n\nlabel\tpath\n", "{number}.0\t{windows}\n"),
        ("id, Image , CLASS ,remark\n", '7, "{file}" , {upper} ,"a, b"\n'),
        ("photo,kind\n", "{file},{name},,\n"),
    ],
)
def test_manifests_as_people_save_them(linear, save_folders, top, row):
    folder = save_folders(linear, NAMES)
    for index, label in enumerate(linear.labels.tolist()):
        file, name = f"{NAMES[label]}/{index:03}.png", NAMES[label]
        top += row.format(file=file, windows=file.replace("/", "\\"), name=name, upper=name.upper(), number=label)
    (folder / "labels.csv").write_bytes(top.encode())
    assert clean(linear, folder / "labels.csv", classes=NAMES) == (40, 40)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,label\na.png,0\na.png,\n", "no label on line 3"),
        (b"file,label\na,0\na.png,0\n", r"do not exist \(a\)"),
        (b"photo,kind\na,0\na.png,0\n", r"do not exist \(a\)"),
        (b"a.png,0\na.png,1.00E+00\na.png,n/a\n", r"other labels \('n/a'\)"),
        (b"a.png,0,1\n", "which column"),
        (b"file,label\n", "names no image files"),
        ("a.png,caf\xe9\n".encode("latin-1"), "--encoding cp1252"),
    ],
)
def test_a_bad_manifest_is_explained(tmp_path, linear, content, message):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(brinell.InputError, match=message):
        clean(linear, tmp_path / "labels.csv")


@pytest.mark.parametrize(
    ("labels", "limit", "chosen"),
    [
        ([0, 0, 1, 0, 2, 2], 3, [0, 1, 2]),
        ([0, 0, 0, 1, 1, 2], 4, [0, 1, 3, 5]),
        ([0, 0, 0, 1, 1, 1], 4, [0, 1, 2, 3]),
        ([0, 1], 5, [0, 1]),
    ],
)
def test_limit_takes_the_first_unless_sorting_would_hide_classes(labels, limit, chosen):
    source = open_source((torch.rand(len(labels), 1, 2, 2), labels), ExitStack(), labelled=True, limit=limit)
    assert choose(source, limit) == chosen


def test_limit_takes_class_folders_in_turn(linear, save_folders):
    source = open_source(save_folders(linear, NAMES), ExitStack(), labelled=True, limit=6)
    assert [source.labels[index] for index in choose(source, 6)] == ["ant", "ant", "cat", "cat", "dog", "dog"]


def test_pictures_are_decoded_as_a_viewer_shows_them(tmp_path):
    sideways, exif = Image.fromarray(np.array([[0, 255]], np.uint8)), Image.Exif()
    exif[0x0112] = 6
    sideways.save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(np.array([[128 * 257]], np.uint16)).save(tmp_path / "deep.png")
    Image.new("RGBA", (1, 1), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    Image.new("CMYK", (1, 1), (255, 0, 0, 0)).save(tmp_path / "print.tif")
    items = read_files([tmp_path / name for name in ("turned.png", "deep.png", "clear.png", "print.tif")])
    expected = [[[0], [255]], [[128]], [[[255, 255, 255]]], [[[0, 255, 255]]]]
    assert [np.asarray(item.image).tolist() for item in items] == expected


def test_a_loaders_sampler_decides_which_images_are_tested(linear):
    dataset = TensorDataset(linear.images, torch.cat([(linear.labels[:30] + 1) % 3, linear.labels[30:]]))
    assert clean(linear, DataLoader(dataset, sampler=SubsetRandomSampler(range(30, 40)))) == (10, 10)
    with pytest.raises(brinell.InputError, match="Subset"):
        clean(linear, DataLoader(dataset, sampler=[1, 2]))


def test_a_limited_dataset_reports_its_whole_size(linear):
    data = brinell.evaluate(linear, TensorDataset(*linear.data), limit=10, only="natural").summary.data
    assert (data.images, data.available) == (10, 40)


def test_labels_may_be_an_object_array_of_names(linear):
    assert clean(linear, (linear.images, np.array(NAMES, object)[linear.labels]), classes="dog,cat,ant") == (40, 40)


@pytest.mark.parametrize("data", [(torch.rand(2, 3, 8, 8), None), torch.rand(2, 3, 8, 8), ([], []), 7])
def test_what_is_not_labelled_data_is_refused(linear, data):
    with pytest.raises(brinell.InputError):
        clean(linear, data)
