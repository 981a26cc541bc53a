"""Label files as training tools save them."""

import string

import pytest

from signrt.runtime import InputError
from signrt.runtime.files.label_files import read_labels

SIGNS = ["thank you", "año", "bye"]


def read(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return read_labels(folder / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\ufeffthank you\r\n\r\naño \r\nbye"),
        ("a.txt", "0 thank you\n1 año\n2 bye\n"),
        ("a.txt", "2: bye\n0: thank you\n1: año\n"),
        ("a.txt", "1. thank you\n2. año\n3. bye\n"),
        ("a.txt", "año\t1\nthank you\t0\nbye\t2\n"),
        ("a.txt", '["thank you", "año", "bye"]'),
        ("a.json", '\ufeff[\n "thank you",\n "a\\u00f1o",\n "bye"\n]'),
        ("a.json", '{"año": 1, "bye": 2, "thank you": 0}'),
        ("a.json", '{"2": "bye", "0": "thank you", "1": "año"}'),
        ("a.json", '{"modelName": "signs", "labels": ["thank you", "año", "bye"]}'),
        ("a.csv", "id;name\n1;thank you\n3;bye\n2;año\n"),
        ("a.csv", "id,name\n0.0,thank you\n2.0,bye\n1.0,año\n"),
        ("a.csv", "thank you,0\naño,1\nbye,2\n"),
    ],
)
def test_each_form_gives_the_same_names(name, text, tmp_path):
    assert read(tmp_path, name, text) == SIGNS


@pytest.mark.parametrize(
    ("name", "text", "names"),
    [
        ("a.txt", "A B del nothing space\n", ["A", "B", "del", "nothing", "space"]),
        ("a.txt", "bye, hello, thank you", ["bye", "hello", "thank you"]),
        ("a.csv", "A,B,C\n", ["A", "B", "C"]),
        ("a.txt", "2\n10\n1\n", ["2", "10", "1"]),
        ("a.txt", "sign 1\nsign 0\n", ["sign 1", "sign 0"]),
        ("a.txt", "[noise]\n7 up\n", ["[noise]", "7 up"]),
        ("a.txt", "0 1\n1 2\n2 10\n", ["1", "2", "10"]),
        ("a.json", '{"0": 0, "1": 1, "10": 2, "2": 3}', ["0", "1", "10", "2"]),
    ],
)
def test_sorted_lines_and_names_with_numbers(name, text, names, tmp_path):
    assert read(tmp_path, name, text) == names


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", " ".join(string.ascii_uppercase) + " del space nothing", "'nothing' where 'space' is"),
        ("a.csv", "hello,bye\n", "not sorted"),
        ("a.txt", "0 A\n2 B\n", "no name has the number 1"),
        ("a.txt", "0 A\n0 B\n", "the same number"),
        ("a.txt", "1 finger\n2 fingers\n", "part of the name"),
        ("a.json", '{"A": 0, "B": 2}', "no name has the number 1"),
        ("a.json", '{"A": 0, "B": 0}', "the same number"),
        ("a.json", '{"0": "A", "1": "B", "1": "C"}', "twice"),
        ("a.json", '{"A": "hello", "B": "bye"}', "no whole numbers"),
        ("a.json", '{"0": 1, "1": 2}', "either could be"),
        ("a.txt", "\n", "no names"),
    ],
)
def test_an_order_that_is_in_doubt_is_refused(name, text, cause, tmp_path):
    with pytest.raises(InputError, match=f"{name}.*{cause}.*one on each line"):
        read(tmp_path, name, text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [('["A\0"]', "NUL"), ("['A', 'B']", "not valid JSON"), ('[["A"], null]', "list of names"), ("3", "list")],
)
def test_json_that_holds_no_names(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, "a.json", text)
