import random
import shutil
import unicodedata
from contextlib import ExitStack

import cloudpickle
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

import brinell
from brinell.data.image_set import ImageSet
from brinell.data.pictures import read_files
from brinell.data.selection import choose, open_source
from brinell.data.shaping import Shaping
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
        "2.0;ant\n0.0;dog\n1.0;cat\n",
        '"dog","cat","ant"\r\n',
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
    shutil.copytree(folder / "ant", folder / "dog" / "@eaDir")
    (folder / "cat" / "loop").symlink_to(folder)
    summary = brinell.evaluate(linear, folder, classes=NAMES, only="natural").summary
    assert summary.clean.correct == summary.clean.total == 40
    assert summary.cautions[-1].endswith("not images: dog/scan.pdf.")


def test_names_in_any_script_match_their_folders_and_paths(linear, save_folders):
    names = ["کارت\u200cملی", "運転\u3000免許証", "carte\xa0d'identité"]
    folder = save_folders(linear, [unicodedata.normalize("NFD", name) for name in names])
    rows = [f"{names[label]}/{index:03}.png,{names[label]}" for index, label in enumerate(linear.labels.tolist())]
    (folder.parent / "photos.csv").write_text("\n".join(f"photos/{row}" for row in rows), encoding="utf-8")
    assert (
        clean(linear, folder, classes=names) == clean(linear, folder.parent / "photos.csv", classes=names) == (40, 40)
    )


def test_labels_in_other_letter_case_are_one_class_unless_the_model_has_room_for_both(linear):
    spellings = [("a", "A"), ("B", "b"), ("c", "c")]
    mixed = [spellings[label][index % 2] for index, label in enumerate(linear.labels.tolist())]
    assert clean(linear, (linear.images, mixed)) == (40, 40)
    assert clean(linear, (linear.images, [["A", "B", "a"][label] for label in linear.labels])) == (40, 40)


def test_a_file_that_a_manifest_repeats_is_named(tmp_path, linear):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    (tmp_path / "labels.csv").write_text("a.png,0\nA.PNG,1\n")
    assert brinell.check(linear, tmp_path / "labels.csv").remarks[0].endswith("repeats them: a.png.")


def test_a_dataset_with_random_transforms_is_a_fixed_test_set():
    class Augmented(TensorDataset):
        def __getitem__(self, index):
            return torch.rand(3, 4, 4) * random.random() * np.random.rand(), 0  # noqa: NPY002

    def digests():
        source = open_source(Augmented(torch.zeros(5)), ExitStack(), labelled=True, limit=None)
        return [item.digest for item in source.read(range(5))]

    first = digests()
    Augmented(torch.zeros(1))[0]
    states = random.getstate(), torch.get_rng_state()
    assert digests() == first
    assert len({*first}) == 5
    assert random.getstate() == states[0]
    assert torch.equal(torch.get_rng_state(), states[1])


def test_a_large_photo_is_decoded_once_and_is_not_sent_to_workers(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8))
    for name, side in {"a.jpg": 1100, "b.jpg": 20, "c.jpg": 1200}.items():
        noise.resize((side, side)).save(tmp_path / name)
    source, shaping = (
        open_source(tmp_path, ExitStack(), labelled=False, limit=None),
        Shaping(3, (8, 8), None, True, True),
    )
    items, images = [*source.read(range(3))], ImageSet(source, [0, 1, 2], shaping)
    assert [*images.digests()] == [item.digest for item in items]
    for name in ("a.jpg", "c.jpg"):
        (tmp_path / name).unlink()
    assert torch.equal(images.batch(range(3)).images, torch.stack([shaping.apply(item.image) for item in items]))
    assert [*images.digests()] == [item.digest for item in items]
    with pytest.raises(brinell.InputError, match=r"a\.jpg .*c\.jpg"):
        cloudpickle.loads(cloudpickle.dumps(images)).batch(range(3))


def test_a_strip_that_a_models_resize_would_blow_up_is_refused():
    with pytest.raises(brinell.InputError, match="1x5000 grey, too long"):
        Shaping(3, (8, 8), lambda picture: picture, True, True).check(Image.new("L", (5000, 1)), "It")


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
        ("\ufeffTitle;;\r\n\r\n FILE ; Label \r\n", " .\\{shouted} ; {upper} \r\n;\r\n"),
        ("", "{file} {number}\n"),
        ("label;note;file\n", "{name};a, b, c, d;{file}\n"),
        ("file,label,note\n", '{file},{name},"two\nlines, with a comma"\n'),
    ],
)
def test_manifests_as_people_save_them(linear, save_folders, top, row):
    folder = save_folders(linear, NAMES)
    for index, label in enumerate(linear.labels.tolist()):
        file, name = f"{NAMES[label]}/{index:03}.png", NAMES[label]
        windows = file.replace("/", "\\")
        top += row.format(
            file=file, windows=windows, shouted=windows.upper(), name=name, upper=name.upper(), number=label
        )
    (folder / "labels.csv").write_bytes(top.encode())
    assert clean(linear, folder / "labels.csv", classes=NAMES) == (40, 40)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,label\na.png,0\na.png,\n", "no label on line 3"),
        (b"file,label\na,0\na.png,0\n", r"do not exist \(a\)"),
        (b"photo,kind\na,0\na.png,0\n", r"do not exist \(a\)"),
        (b"a.png,0\na.png,1.00E+00\na.png,n/a\n", r"other labels \('n/a'\)"),
        (b'file,label,note\na.png,0,"5 inch\na.png,1,\n', "quote before '5 inch'"),
        (b"x" * 300 + b".png,0\n", "do not exist"),
        ("a.png,0\n".encode("utf-16-le"), "--encoding utf-16"),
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
