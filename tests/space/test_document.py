import pytest

from raysearch import InputError
from raysearch._space.yaml.document import read_document

TEXT = "a: {b: [1e-4, 1E-4, 1_000]}\n\nc: [no, on, off, true, null, é, '5', 007]  \t\n"
DATA = {"a": {"b": [1e-4, 1e-4, 1000]}, "c": ["no", "on", "off", True, None, "é", "5", "007"]}


def read(tmp_path, content):
    path = tmp_path / "space.yml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_document(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_however_it_was_saved(tmp_path, encoding, newline):
    document = read(tmp_path, TEXT.replace("\n", newline).encode(encoding))
    assert document.data == DATA
    assert document.place(("c", 1)).label.endswith("line 3")


def test_anchors_and_merges(tmp_path):
    document = read(tmp_path, "a: &x {p: 1, q: 2}\nb: {<<: *x, q: 3}\n")
    assert document.data["b"] == {"p": 1, "q": 3}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\nb: 2\na: 3\n", "line 3: 'a' is given twice, first on line 1"),
        ("a:\n\tb: 1\n", "line 2: YAML takes no tab"),
        ("a: [1, 2\nb: 3\n", "line 2: not valid YAML"),
        ("a: [0,001, 0,01]\n", "Write 0.001"),
        ("a: {b: 0,5}\n", "Write 0.5"),
        ("a: !!python/object/apply:os.getcwd []\n", "line 1: tags such as"),
        ("a: 1\nb: " + "[" * 5000 + "]" * 5000, "line 2: this is nested over 50"),
        ("a:\n" + "- " * 5000, "line 2: this is nested over 50"),
        ("a: &x [*x]\n", "line 1: this is nested over 50"),
        (BOMB, r"line \d+: the file expands to over"),
        ("a: 1\nb: \x07\n", "line 2: this line has a control character"),
        ("a: 1\nb:\xa02\nc: 3\n", "line 2: this line has a no-break space"),
        ('a: "C:\\Users"\n', "line 1: .*in single quotes"),
        ('a: "\\ud800"\n', "line 1: .*names no character"),
        ("#" * 1_000_001, "over 1 MB"),
        (b"a: 1\nb: \xe9\n", "line 2: this is not UTF-8"),
        ("", "not a search space"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refuses(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_a_tight_list_of_integers_is_no_decimal_comma(tmp_path):
    assert read(tmp_path, "a: [8,16,32]").data == {"a": [8, 16, 32]}
