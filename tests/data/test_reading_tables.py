import json
import unicodedata

import pytest
from small_data import boxes, make, refusal, tags

from tag2box.data.read import read_dataset

EXPECTED = {"a.jpg": ["cat", "dog"], "b.jpg": ["dog"], "c.jpg": []}


@pytest.fixture
def table(tmp_path):
    return lambda text, name="tags.csv": make(tmp_path, *EXPECTED, files={name: text})


@pytest.mark.parametrize(
    "text",
    [
        "image,tags\na.jpg,cat;dog\nb.jpg,dog\nc.jpg,\n",
        'image,tags\na.jpg,"cat, dog"\nb.jpg,dog\nc.jpg,',
        "image,tags\na.jpg,cat,dog\nb.jpg,dog\nc.jpg\n",
        "image,tags\na.jpg,cat|dog\nb.jpg,dog\nc.jpg,\n",
        "image,tags\na.jpg,\"['cat', 'dog']\"\nb.jpg,['dog']\nc.jpg,[]\n",
        "image\ttags\na.jpg\tcat,dog\nb.jpg\tdog\nc.jpg\t\n",
        "image;tags\r\na.jpg;cat,dog\r\nb.jpg;dog\r\nc.jpg;\r\n;\r\n",
        "image;tags\ra.jpg;cat;dog\rb.jpg;dog\rc.jpg;\r",
        "\ufeffImage , Tags,\n\na.jpg, cat ; dog,\n  \nb.jpg, dog,\nc.jpg,,\n",
        "Photos, by Ann\nFile,export\n\nimage,tags\na.jpg,cat;dog\nb.jpg,dog\nc.jpg,\n",
        "sep=;\nlabel;id;file name\ncat;1;a\ndog;2;a.jpg\ndog;3;b\n;4;c\n",
        "image,tag1,tag2\na.jpg,cat,dog\nb.jpg,dog,\nc.jpg,,\n",
        "Bild,Tier\na.jpg,cat\na.jpg,dog\nb.jpg,dog\nc.jpg,\n",
        "filename, cat, dog\na.jpg, 1, 1\nb.jpg, 0, 1\nc.jpg, 0, 0\n",
        ",image,cat,dog,notes\n0,a.jpg,TRUE,1.0,x\n1,b.jpg,FALSE,1.0,\n2,c.jpg,FALSE,0.0,\n",
        "image,cat,dog\na.jpg,1.00E+00,1\nb.jpg,0.00E+00,1\nc.jpg,0.00E+00,0\n",
        "image,cat,dog\na.jpg,x,x\nb.jpg,,x\nc.jpg,,\n",
        "ImageID,Source,LabelName,Confidence\na,v,cat,1\na,v,dog,1\nb,v,dog,1\nb,v,cat,0\nc,v,cat,0\n",
    ],
)
def test_the_same_tags_in_every_form(table, text):
    folder = table(text)
    assert tags(folder) == tags(folder / "tags.csv") == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "nothing in it"),
        ("image,tags\n", "names no images"),
        ("a.jpg,cat\nb.jpg,dog\n", "line 1: there is no header row"),
        ("image\na.jpg\n", "only one column"),
        ("image,tags\na.jpg,cat\n,dog\n", "line 3: 'image' is empty"),
        ('image,tags\na.jpg,"cat\nb.jpg,dog\n', "line 2: this row cannot be read"),
        ("image,tags,by\na.jpg,cat,dog,Ann\n", "line 2 has more cells"),
        ("image,tags\na.jpg,cat\nb.jpg,dog\nc.jpg,cat dog\n", "line 4: 'cat dog' could be one tag"),
        ("image,tags\na.jpg,cat\nb.jpg,Cat\n", "nearly the same"),
        ("image,tags\na.jpg,cat\0\n", "control character"),
        ("image,tags\nx.jpg,cat\n", "--images"),
        ("image,label,category\na.jpg,cat,pet\n", "--tag-column"),
        ("image,animal,place\na.jpg,cat,home\n", "--tag-column"),
        ("image,cat,dog\na.jpg,1,0\nb.jpg,0,2\nc.jpg,0,1\n", "line 3: 'dog' is '2'"),
        ("image,cat,dog\na.jpg,1,0\nb.jpg,0,4\nc.jpg,0,3\n", "line 3: 'dog' is '4'"),
        ("image,cat,dog\na.jpg,1,0\na.jpg,0,0\n", "line 3: an earlier row says the opposite"),
        ("image,cat,dog\na.jpg,1,0\nb.jpg,-1,0\n", "both -1 and 0"),
        ("image,label,confidence\na.jpg,cat,0\nb.jpg,cat,0.7\n", "line 3: a confidence of 0.7"),
        ("image,tags\na.jpg,cat\nb.jpg,café\n".encode("cp1252"), "line 3: the text is not UTF-8"),
        ("image,tags\na.jpg,cat\n".encode("utf-16"), "not UTF-8"),
        ("image,class,xmin,ymin,xmax\na.jpg,cat,1,2,3\n", "not enough to place a box"),
        ("image,class,xmin,ymin,xmax,ymax\na.jpg,cat,1,2,3,n/a\n", "line 2: ymax is 'n/a'"),
        ("image,class,xmin,ymin,xmax,ymax\na.jpg,cat,40,30,9,9\nb.jpg,cat,50,2,9,9\n", "width and height"),
        ("image,class,xmin,ymin,xmax,ymax\na.jpg,cat,90,30,400,300\nb.jpg,cat,200,2,300,9\n", "another image size"),
    ],
)
def test_what_cannot_be_read_names_the_file_and_the_cause(table, text, message):
    said = refusal(table(text))
    assert "tags.csv" in said
    assert message in said


def test_every_cell_is_text(tmp_path):
    text = "id,label\n007,NA\n7,010\n1e3,traffic light\n"
    make(tmp_path, "007.jpg", "7.jpg", "1e3.jpg", files={"x.tsv": text.replace(",", "\t")})
    assert tags(tmp_path) == {"007.jpg": ["NA"], "7.jpg": ["010"], "1e3.jpg": ["traffic light"]}


def test_a_semicolon_keeps_a_name_with_a_space_whole(table):
    assert tags(table("image,tags\na.jpg,hot\nb.jpg,dog\nc.jpg,hot dog;\n"))["c.jpg"] == ["hot dog"]


def test_present_absent_unknown_and_unlabelled(table):
    a, b, c = read_dataset(table("image,cat,dog\na.jpg,1,\nb.jpg,0,0\n")).samples
    assert (a.tags, a.unknown, b.tags, b.unknown, c.tags) == ({"cat"}, {"dog"}, set(), set(), None)
    a, b, _ = read_dataset(table("ImageID,LabelName,Confidence\na,cat,1\na,dog,0\nb,dog,1\n")).samples
    assert (a.tags, a.unknown, b.tags, b.unknown) == ({"cat"}, set(), {"dog"}, {"cat"})


def test_options_name_the_columns_and_the_images(tmp_path):
    make(tmp_path, "far/a.jpg", "far/b.jpg", files={"x/t.csv": "before,after,animal,place\na.jpg,b.jpg,cat,home\n"})
    options = {"images": tmp_path / "far", "image_column": "after", "tag_column": "Animal"}
    assert tags(tmp_path / "x/t.csv", **options) == {"a.jpg": None, "b.jpg": ["cat"]}
    assert "Choose from 'before'" in refusal(tmp_path / "x/t.csv", **{**options, "tag_column": "kind"})


def test_accents_match_however_they_are_stored(tmp_path):
    apart = unicodedata.normalize("NFD", "é")
    make(tmp_path, f"{apart}.jpg", "b.jpg", files={"tags.csv": f"image,tags\né.jpg,é\nb.jpg,{apart}\n"})
    assert list(tags(tmp_path).values()) == [["é"], ["é"]]


def test_splits_come_from_a_column_or_from_the_file_name(tmp_path, table):
    assert list(tags(table("image,tags,split\na.jpg,x,Train\nb.jpg,x,valid\nc.jpg,y,test\n"), split="val")) == ["b.jpg"]
    files = {
        "train.csv": "image,tags\na,x\n",
        "val.csv": "image,tags\nb,y\n",
        "sample_submission.csv": "id,label\nc,x\n",
    }
    make(tmp_path / "k", "train/a.jpg", "train/b.jpg", "test/c.jpg", files=files)
    assert tags(tmp_path / "k", split="train") == {"train/a.jpg": ["x"]}
    assert tags(tmp_path / "k", split="test") == {"test/c.jpg": None}


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_hugging_face_names_are_relative_to_the_metadata(tmp_path, name):
    def metadata(label):
        row = {"file_name": "pics/a.jpg", "text": "a pet, asleep", "label": [label]}
        return json.dumps(row) if name.endswith("l") else f'file_name,text,label\npics/a.jpg,"a pet, asleep",{label}'

    files = {f"train/{name}": metadata("cat"), f"test/{name}": metadata("dog")}
    make(tmp_path, "train/pics/a.jpg", "test/pics/a.jpg", files=files)
    assert tags(tmp_path) == {"train/pics/a.jpg": ["cat"], "test/pics/a.jpg": ["dog"]}
    assert read_dataset(tmp_path).format == "Hugging Face metadata"


def test_hugging_face_nulls_and_objects(table):
    rows = [
        {"file_name": "a.jpg", "label": 0},
        {"file_name": "b.jpg", "label": []},
        {"file_name": "c.jpg", "label": None},
    ]
    assert list(tags(table("\n".join(map(json.dumps, rows)), "metadata.jsonl")).values()) == [["0"], [], None]
    row = {"file_name": "a.jpg", "objects": {"bbox": [[10, 5, 20, 30]], "categories": ["cat"]}}
    assert boxes(table(row, "metadata.jsonl"))["a.jpg"] == [("cat", 10, 5, 30, 35)]


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("width,height,xmin,ymin,xmax,ymax", "100,50,10,5,30,35"),
        ("xmin,xmax,ymin,ymax", "10,30,5,35"),
        ("XMin,XMax,YMin,YMax", "0.1,0.3,0.1,0.7"),
        ("x0,y0,x1,y1", "10,5,30,35"),
        ("x,y,width,height", "10,5,20,30"),
        ("bbox_x,bbox_y,bbox_width,bbox_height,image_width,image_height", "10,5,20,30,100,50"),
        ("x_center,y_center,w,h", "20,20,20,30"),
    ],
)
def test_box_columns_go_by_name(table, header, values):
    folder = table(f"filename,class,{header}\na.jpg,cat,{values}\nb.jpg,\n", "boxes.csv")
    assert boxes(folder)["a.jpg"] == [("cat", 10, 5, 30, 35)]
    assert tags(folder) == {"a.jpg": ["cat"], "b.jpg": [], "c.jpg": None}
