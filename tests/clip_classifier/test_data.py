import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy.ndimage import minimum_filter

import raysearch
from raysearch_trainables.clip_classifier import clips as clips_module
from raysearch_trainables.clip_classifier.clips import read_clips
from raysearch_trainables.clip_classifier.frames import read_frames
from raysearch_trainables.clip_classifier.spec import Params, Spec
from raysearch_trainables.clip_classifier.splits import split_clips
from support import shared


def split(data, **options):
    params = Params(data=str(data), size=32, **options)
    return split_clips(read_clips(params, warn=True), params)[1]


def contents(data, **options):
    return {k: [(c.mark, c.entry.label) for c in v] for k, v in split(data, **options).items()}


def listing(data, rows, header="file,label,camera", name="labels.csv"):
    (data / name).write_text("\n".join([header, *map(",".join, rows)]))
    return data / name


@pytest.mark.parametrize(
    ("spoil", "encoding"),
    [
        (lambda text: text.replace("\n", " \r\n\r\n"), "utf-8-sig"),
        (lambda text: text.replace(",", ";") + "\n;;", "utf-8"),
        (lambda text: text.replace(",", "\t").replace("/", "\\"), "utf-16"),
        (lambda text: "My clips\n" + text.replace("file,label", '"File name", Class'), "utf-8"),
        (lambda text: "\n".join([text.split("\n")[0], *text.split("\n")[:0:-1]]), "utf-8"),
    ],
)
def test_a_list_in_any_form_equals_the_class_folders(data, rows, spoil, encoding):
    (data / "dark" / "._dark0.npy").touch()
    (data / "dark" / "notes.txt").touch()
    expected, table = contents(data), listing(data, rows)
    assert [len(part) for part in expected.values()] == [6, 2, 2]
    table.write_bytes(spoil(table.read_text()).encode(encoding))
    assert contents(table) == contents(data.rename("données [1] 5%").resolve()) == expected


def test_a_group_stays_on_one_side(data, rows):
    listing(data, rows)
    groups = [{c.entry.group for c in part} for part in split(data, group="Camera").values()]
    assert [len(part) for part in groups] == [3, 1, 1]
    assert set.union(*groups) == set("01234")


def test_groups_of_one_class_each_still_give_every_split_every_class(data, rows):
    listing(data, [(file, label, f"{label}{min(camera, '2')}") for file, label, camera in rows])
    assert [len({c.group for c in part}) for part in split(data, group="camera").values()] == [
        2
    ] * 3


def test_copies_of_a_clip_stay_on_one_side(data):
    for file in list(data.glob("*/*")):
        shutil.copy(file, file.with_stem(f"{file.stem} copy"))
    marks = [{mark for mark, _ in part} for part in contents(data).values()]
    assert [len(part) for part in marks] == [6, 2, 2]


def test_the_rise_layout(data, rows, tmp_path):
    for folder in ("rgb", "split"):
        (tmp_path / "rise" / folder).mkdir(parents=True)
    for name, cameras in (("train", "012"), ("validation", "3"), ("test", "4")):
        chosen = [Path(shutil.copy(data / f, "rise/rgb")) for f, _, c in rows if c in cameras]
        records = [{"file_name": f.stem, "label": int("light" in f.stem)} for f in chosen]
        Path(f"rise/split/metadata_{name}_split_0.json").write_text(json.dumps(records))
    table = tmp_path / "rise/split/metadata_train_split_0.json"
    found = split(table)
    assert {(c.entry.name, c.entry.label) for c in found["test"]} == {
        ("dark4", "0"),
        ("light4", "1"),
    }
    assert contents(tmp_path / "rise") == contents(table)
    assert set(Spec.data_paths(Params(data=str(table)))) == {*tmp_path.glob("rise/*/*")} - {table}
    shutil.copy(table, table.with_stem("metadata_train_split_1"))
    with pytest.raises(raysearch.InputError, match="several lists"):
        split(tmp_path / "rise")


def test_splits_named_by_a_column_by_folders_or_by_a_function(data, rows, tmp_path):
    named = [(file, label, {"3": "val", "4": "Test"}.get(c, "train")) for file, label, c in rows]
    expected = contents(listing(data, named, "file,label,split"))
    assert [len(part) for part in expected.values()] == [6, 2, 2]
    for file, label, name in named:
        Path("tree", name, label).mkdir(parents=True, exist_ok=True)
        shutil.copy(data / file, Path("tree", name, label))
    assert contents(tmp_path / "tree") == expected
    Path("mine.py").write_text(
        "from pathlib import Path\nimport numpy as np, torch\n"
        "def paths(): return {s.name: [(f, f.parent.name) for f in s.glob('*/*')] for s in Path('tree').iterdir()}\n"
        "def arrays(): return [(np.load(f), torch.tensor(len(f.stem)), f.stem[-1]) for f in Path('data').glob('*/*')]\n"
        "def wrong(): return [1, 2]"
    )
    assert contents("mine.py:paths") == expected
    first, second = sorted((c.entry.label, c.group) for c in split("mine.py:arrays")["test"])
    assert (first[0], second[0], first[1]) == ("5", "6", second[1])
    with pytest.raises(raysearch.InputError, match=r"must return \(clip, label\)"):
        split("mine.py:wrong")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: [*rows, ("a.mp4", "", "1")], {}, "line 12: there is no 'label'"),
        (lambda rows: [*rows, ("a,b.mp4", "dark", "1")], {}, "line 12: the row does not fit"),
        (lambda rows: [("a.mp4", "dark", '"1'), *rows], {}, "in quotes, and close them"),
        (lambda rows: rows, {"group": "cam"}, "no 'cam'.*columns are: file, label, camera"),
        (lambda rows: rows[:5], {}, "every clip is of the class 'dark'"),
        (lambda rows: rows[:7], {}, "validation split has no clip of the class 'light'"),
        (lambda rows: [(f, n, n) for f, n, _ in rows], {"group": "camera"}, "split has no clip"),
        (lambda rows: [*rows, (rows[0][0], "light", "0")], {}, "are the same clip"),
        (lambda rows: [("x" + f, n, c) for f, n, c in rows], {}, "no readable clip: xdark/dark0"),
        (lambda rows: [], {}, "lists no clips"),
    ],
)
def test_a_bad_list_is_explained(data, rows, change, options, message):
    with pytest.raises(raysearch.InputError, match=message):
        split(listing(data, change(rows)), **options)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "dark/dark0.npy,dark", "no header"),
        ("a.csv", "file,label,split\na,b,dev", "line 2: 'dev' is no split"),
        ("a.json", '[\n{"file_name": }]', "line 2: this is not JSON"),
        ("a.json", '{"a": 1}', "must hold a list of records"),
        ("a.json", '[{"file_name": "a", "label": NaN}]', "record 1: there is no 'label'"),
        ("a.mp4", "", "is no folder or list"),
    ],
)
def test_a_file_that_is_no_list_is_explained(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(raysearch.InputError, match=message):
        split(name)


def test_named_splits_may_not_share_a_group(data, rows):
    named = [(*row, "val" if i in (0, 6) else "train") for i, row in enumerate(rows)]
    with pytest.raises(raysearch.InputError, match="are of the group"):
        split(listing(data, named, "file,label,camera,split"), group="camera")


def test_an_unreadable_clip_is_skipped_and_named(data, caplog, capfd):
    expected = contents(data)
    (data / "dark" / "empty.mp4").touch()
    (data / "dark" / "text.avi").write_text("no video")
    (data / "dark" / "cut.npy").write_bytes((data / "dark" / "dark0.npy").read_bytes()[:500])
    np.save(data / "dark" / "picture.npy", np.zeros((32, 32, 3), np.uint8))
    np.save(data / "dark" / "pickle.npy", np.array([{}]))
    assert contents(data) == expected
    (warning,) = caplog.messages
    for word in ("Skipped 5", "empty.mp4", "text.avi", "cut.npy", "pickle.npy", "(32, 32, 3)"):
        assert word in warning
    assert not capfd.readouterr().err


@pytest.mark.parametrize(("name", "codec"), [("é 5%d.MP4", "mp4v"), ("a.avi", "MJPG")])
def test_a_video_is_read_as_rgb(name, codec):
    clip = np.zeros((6, 48, 96, 3), np.uint8) + np.uint8([200, 100, 0])
    clip[..., 2] = 40 * np.arange(6)[:, None, None]
    draft = Path(f"draft{name[-4:].lower()}")
    writer = cv2.VideoWriter(str(draft), cv2.VideoWriter.fourcc(*codec), 25, (96, 48))
    for frame in clip:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    writer.release()
    found = read_frames(draft.rename(name), Params(size=32, stride=2))
    assert found.shape == (3, 32, 64, 3)
    assert np.abs(found.astype(int) - clip[::2, :32, :64]).max() < 10


def test_grey_and_float_arrays_and_a_single_frame():
    grey = np.random.default_rng(0).integers(0, 256, (1, 32, 32), np.uint8)
    for form in (grey, grey[..., None], grey / 255):
        assert (read_frames(form, Params(size=32)) == grey[..., None].repeat(3, -1)).all()
    assert np.median(read_frames(grey, Params(size=32, mode="flow"))) == pytest.approx(127.5, abs=1)


def test_the_dark_channel(data):
    clip = np.load(data / "light" / "light1.npy")
    found = read_frames(clip, Params(size=32, mode="rgbd"))
    assert (found[..., :3] == clip).all()
    assert (found[..., 3] == minimum_filter(clip.min(-1), (1, 15, 15), mode="nearest")).all()


def test_flow_is_computed_once_and_again_when_a_clip_changes(data, monkeypatch):
    split(data, mode="flow")
    read = []
    monkeypatch.setattr(
        clips_module, "read_frames", lambda s, p: read.append(s) or read_frames(s, p)
    )
    np.save(changed := data / "dark" / "dark0.npy", np.load(changed)[::-1])
    assert split(data, mode="flow")["train"][0].frames().shape[-1] == 2
    assert read == [changed]


def test_weizmann_by_performer():
    found = split(shared("data/weizmann_clips"), group="source_block", stride=8)
    assert [(len(v), len({c.group for c in v})) for v in found.values()] == [
        (20, 5),
        (8, 2),
        (8, 2),
    ]
