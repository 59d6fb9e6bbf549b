import csv
import io
import random

import numpy as np
import pytest

from npuc.data import InputSpec, load_samples
from npuc.data.labels import read_labels
from npuc.data.text_labels import read_alphabet, read_texts
from npuc.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(text, names=("a 1.jpg", "sub/é.jpg")):
        (tmp_path / "labels.csv").write_bytes(text.encode())
        return read_labels(tmp_path / "labels.csv", [tmp_path / name for name in names])

    return read


@pytest.mark.parametrize(
    "text",
    [
        "file,label,name\na 1.jpg,3,cat\nsub/é.jpg,12,dog\n",
        "sub/é.jpg,12\na 1.jpg,3",
        "a 1.jpg,3E+00\né.jpg,1.200000e+01",
        "\ufeffFile Name;Label\r\na 1.jpg;3,0\r\nsub\\é.jpg;12,0\r\n",
        'My set, v2\n\n,,\nid,label,file\n0, 3, "./a 1.jpg"\n,,\n1,12.0,é.jpg\n2,5,deleted.jpg\n',
        "image\tclass\na 1.jpg\t3\nsub/e\u0301.jpg\t12\n",
    ],
)
def test_spellings_of_one_table(read, text):
    assert read(text) == [3, 12]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\na 1.jpg,3\n", "no row for 1 of 2 files, such as sub/é.jpg"),
        ("file,label\na 1.jpg,cat\n", "line 2: the label 'cat'"),
        ("file;label\na 1.jpg;1.000\n", "line 2: the label '1.000'"),
        ("file,label\na 1.jpg\n", "line 2: the label ''"),
        ("a 1.jpg,3\na 1.jpg,4\n", "line 2: .* already has the label 3"),
        ("file,width,y\na 1.jpg,640,3\né.jpg,640,12\n", "needs a header row"),
    ],
)
def test_bad_tables(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_bare_name_that_two_files_share_labels_neither(read):
    with pytest.raises(InputError, match="no row for 2 of 2"):
        read("0.jpg,1\n", ["cat/0.jpg", "dog/0.jpg"])


@pytest.mark.parametrize("seed", range(12))
def test_labels_and_texts_read_back_however_they_are_saved(tmp_path, seed):
    dice = random.Random(seed)
    texts = ["".join(dice.choices('ab é,;"|<', k=5)).join("xy") for _ in range(4)]
    labels, names = [dice.randrange(1000) for _ in texts], [f"{i}.png" for i in range(4)]
    order, case = dice.sample(range(3), 3), dice.choice([str.lower, str.upper, str.title])
    rows = [list(map(case, ("file", "label", "text"))), *zip(names, labels, texts, strict=True)]
    writer = csv.writer(table := io.StringIO(), delimiter=dice.choice(",;\t|"))
    writer.writerows([["Set 2"]] * dice.randrange(2))
    for row in rows:
        writer.writerows([[row[at] for at in order], *dice.choice([[], [[]], [["", "", ""]]])])
    (path := tmp_path / "labels.csv").write_bytes(
        table.getvalue().encode(dice.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    )
    assert read_labels(path, [tmp_path / name for name in names]) == labels
    np.save(tmp_path / "x.npy", np.zeros((4, 2), np.float32))
    samples = load_samples(tmp_path / "x.npy", [InputSpec("x", (1, 2), np.dtype(np.float32), False)])
    assert read_texts(samples, path) == (path, dict(enumerate(texts)))


def test_only_a_line_of_spaces_is_the_space_of_an_alphabet(tmp_path):
    (tmp_path / "keys.txt").write_bytes(b"a \r\n \r\n b\t\r\n")
    assert read_alphabet(tmp_path / "keys.txt") == ("a", " ", " b")
