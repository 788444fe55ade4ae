import json
import random
import unicodedata

import pytest

from covmonai.data.samples import Sample, find_samples
from covmonai.errors import CovmonaiError
from tests.data.builders import write_files

CLEAN = "image,label,patient,age\nx/a.png,covid,p1,61\nx/$b é@.png,normal,p2,7\nx/c.png,covid,p1,61\n"


@pytest.fixture
def read(tmp_path):
    write_files(tmp_path, "x/a.png", "x/$b é@.png", "x/c.png")

    def read(text, encoding="utf-8", **options):
        (tmp_path / "Manifest.CSV").write_bytes(text.encode(encoding))
        return find_samples(tmp_path, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("\n", ",,\n,,,\n\n"),
        "Image,,,\nExported, by hand\n\n" + CLEAN,
        CLEAN.replace("image,label,patient,age", '"File name",LABEL,Patient_ID,Age'),
        CLEAN.replace("c.png,covid,p1", "c.png,COVID,P1 "),
        CLEAN + CLEAN,
        unicodedata.normalize("NFD", CLEAN),
    ],
)
def test_saved_in_any_way_reads_as_clean(read, tmp_path, text):
    samples = read(text)
    assert samples == [
        Sample(tmp_path / "x/a.png", "covid", patient="p1"),
        Sample(tmp_path / "x/$b é@.png", "normal", patient="p2"),
        Sample(tmp_path / "x/c.png", "covid", patient="p1"),
    ]
    assert [sample.extra for sample in samples] == [{"age": "61"}, {"age": "7"}, {"age": "61"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header with an 'image' column"),
        ("image,label\n", "holds no images"),
        ("image,label,Label\nx/a.png,a,b", "more than one 'label' column"),
        ("image,label\nx/a.png,a\nx/z.png,b", "line 3: 'x/z.png' does not exist"),
        ("image,label\nx/a.png,masks/a.png", "line 2: 'masks/a.png' does not exist"),
        ("image,label\nx/a.png,covid, severe", "line 2 has 3 cells but the header has 2"),
        ('image,label\nx/a.png,"covid\nx/c.png,normal\n', "stray quote"),
        ("image,label\n,covid", "line 2 names no image"),
        ("image,label\nx/a.png,covid\nx/c.png,", "c.png has no class"),
        ("image,label\nx/a.png,covid\nx/c.png,N/A", "c.png has no class"),
        ("image,label\nx/a.png,covid\nx/c.png,x/a.png", "a class and no mask file"),
        ("image,label,split\nx/a.png,covid,tst", "line 2: the split is 'tst'"),
    ],
)
def test_a_fault_is_named_in_one_line(read, text, message):
    with pytest.raises(CovmonaiError, match=message) as error:
        read(text)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_names_the_remedy(read, encoding):
    with pytest.raises(CovmonaiError, match="CSV UTF-8"):
        read(CLEAN, encoding)


def test_placeholders_are_no_patient_and_parts_have_many_spellings(read):
    samples = read("image,label,patient,split\nx/a.png,Viral/Other,N/A,Validation\nx/c.png,0,,")
    assert [(s.label, s.patient, s.split) for s in samples] == [("Viral/Other", None, "val"), ("0", None, None)]


def test_class_map_renames_and_leaves_out(read):
    assert [s.label for s in read(CLEAN, class_map={"COVID": "ill"})] == ["ill", "normal", "ill"]
    assert [s.label for s in read(CLEAN, class_map={"covid": None})] == ["normal"]
    assert [s.label for s in read(CLEAN, known_classes=["COVID"])] == ["COVID", "normal", "COVID"]


def test_labels_must_fit_the_task(read):
    with pytest.raises(CovmonaiError, match="segmentation needs masks"):
        read(CLEAN, task="segmentation")
    with pytest.raises(CovmonaiError, match="classification needs classes"):
        read("image,label\nx/a.png,x/c.png", task="classification")


def test_unlabelled_images_are_accepted_on_request(read, tmp_path):
    assert read("image,lungs\nx/a.png,x/c.png", allow_unlabelled=True) == [
        Sample(tmp_path / "x/a.png", lungs=tmp_path / "x/c.png")
    ]
    assert read("image\nx/a.png", allow_unlabelled=True) == [Sample(tmp_path / "x/a.png")]


def test_decathlon(tmp_path):
    write_files(tmp_path, "imagesTr/a.nii.gz", "labelsTr/a.nii.gz", "imagesTs/b.nii.gz")
    training = [{"image": "./imagesTr/a.nii.gz", "label": "./labelsTr/a.nii.gz"}]
    (tmp_path / "dataset.json").write_text(json.dumps({"training": training, "test": ["./imagesTs/b.nii.gz"]}))
    assert find_samples(tmp_path) == [Sample(tmp_path / "imagesTr/a.nii.gz", tmp_path / "labelsTr/a.nii.gz")]
    (tmp_path / "dataset.json").write_text("[]")
    with pytest.raises(CovmonaiError, match='no "training" list'):
        find_samples(tmp_path)


def damaged(text, chance):
    """A few insertions and cuts, mostly of the characters that mean something to a parser."""
    pieces = [*",;\t|\n\r\"'\\/\0{}[]: .~", "image", "label", "split", "test", "null", "\ufeff", "x" * 5000, "1e999"]
    for _ in range(chance.randint(1, 4)):
        start = chance.randrange(len(text))
        text = text[:start] + chance.choice([*pieces, ""]) + text[start + chance.choice([0, 0, 1, 5]) :]
    return text


@pytest.mark.parametrize("name", ["manifest.csv", "dataset.json"])
def test_a_fuzzed_list_gives_files_that_exist_or_one_line(tmp_path, name):
    write_files(tmp_path, "x/a.png", "x/$b é@.png", "x/c.png")
    entries = [{"image": f"x/{stem}.png", "label": "covid", "patient": stem} for stem in "ac"]
    clean = CLEAN if name.endswith("csv") else json.dumps({"training": entries[:1], "test": entries[1:]})
    chance, read = random.Random(0), 0
    for _ in range(1500):
        (tmp_path / name).write_text(damaged(clean, chance), encoding="utf-8", newline="")
        try:
            samples = find_samples(tmp_path)
        except CovmonaiError as error:
            assert len(str(error).splitlines()) == 1
        else:
            assert all(sample.image.exists() and sample.label for sample in samples)
            read += 1
    assert 30 < read < 1400
