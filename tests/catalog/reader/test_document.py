import math
import pickle
import time

import pytest
import yaml

from ckgen.catalog.reader import coercions, nodes, parsing
from ckgen.catalog.reader.coercions import boolean, integer, integers, items, mapping, name, number, shape
from ckgen.catalog.reader.document import Document
from ckgen.errors import InputError

CLEAN = "# größe\nversion: 1\nrows:\n  - {op: add, size: 256}\n  - op: mul\n    size: 8\n"
VALUES = {"version": "1", "rows": [{"op": "add", "size": "256"}, {"op": "mul", "size": "8"}]}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content):
        (tmp_path / "f.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return Document("f.yaml")

    return load


@pytest.fixture(params=[parsing._LOADER, yaml.SafeLoader], ids=["default", "python"])
def either_parser(request, monkeypatch):
    monkeypatch.setattr(parsing, "_LOADER", request.param)


def errors(action):
    with pytest.raises(InputError) as caught:
        action()
    return str(caught.value).splitlines()


@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), *(("\ufeff", name) for name in ("utf-8", "utf-16-le", "utf-16-be"))]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings(load, mark, encoding, newline):
    root = load((mark + CLEAN.replace("\n", newline)).encode(encoding)).root
    assert root == VALUES
    assert (root.line, root["rows"].line, root["rows"][1].line, root["rows"][1]["size"].line) == (2, 4, 5, 6)


def test_scalars_stay_text(load, either_parser):
    root = load("---\n[1e-5, on, 010, 1:30, 0x4, '8', !!int 8, 2001-01-01, 'null', '', null, ~]\n---\n").root
    assert root == ["1e-5", "on", "010", "1:30", "0x4", "8", "8", "2001-01-01", "null", "", None, None]


def test_merge_keys(load, either_parser):
    root = load("a: &a {X: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: {<<: *b}\ne: *a").root
    assert root["c"] == {"x": "3", "y": "1", "z": "2"}
    assert (root["d"], root["e"]) == (root["b"], root["a"])


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("", 1, "empty"),
        ("# nothing\n", 1, "empty"),
        ("a: 1\nb: 2\n'a': 3", 3, 'duplicate key "a"; it was already given on line 1'),
        ("a:\n\tb: 1", 2, "a tab"),
        ("a:\n  b: 1\n\tc: 1", 3, "a tab"),
        ("a: 1\nb: [1, 2\n", 2, "not valid YAML"),
        ("a: 1\nb: c: d", 2, "not valid YAML"),
        ("a: 1\nb: !!python/name:os.getcwd ''", 2, 'unknown tag "!!python/name:os.getcwd"'),
        ("a: &tile 1\nb: *tyle", 2, 'did you mean "tile"'),
        ("a: 1\nb: &b [*b]", 2, "its own anchor"),
        ("a: 1\nb: {<<: 3}", 2, "merges mappings"),
        ("a: 1\n[b]: 1", 2, "a key must be a name"),
        ("a: 1\n---\nb: 1", 3, "second document"),
        ("a: 1\nb: \x07", 2, "U+0007"),
        (b"a: 1\nb: gr\xf6\xdfe", 2, "not valid UTF-8"),
        ("a: 1\nb: \x07".encode("utf-16"), 2, "U+0007"),
        ("a: 1".encode("utf-32"), 1, "save the file as UTF-8"),
        ("a: 1\nVersion: '2'", 2, "version 2 is newer"),
        ("version: one", 1, "version must be an integer"),
    ],
)
def test_a_mistake_has_file_line_and_cause(load, either_parser, content, line, cause):
    (message,) = errors(lambda: load(content).finish())
    assert message.startswith(f"f.yaml:{line}: ") and cause in message


def test_unreadable_files(tmp_path):
    for path in (tmp_path, tmp_path / "missing.yaml"):
        with pytest.raises(InputError, match=f"^{path}: cannot be read: "):
            Document(path)


def chain(levels, copies):
    return "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * copies}]\n" for n in range(levels))


OVER_A_LIMIT = {
    "size": lambda: "#" * (parsing.MAX_BYTES + 1),
    "flow nesting": lambda: "[" * 2_000_000,
    "block nesting": lambda: "- " * 1_000_000,
    "nesting by aliases": lambda: chain(1000, 1),
    "alias expansion": lambda: chain(20, 9),
    "aliases of a long text": lambda: f"a: &a {'x' * 2000}\nb: [{'*a,' * 25_000}]",
    "values": lambda: "[" + "1," * 2_000_000 + "]",
    "number": lambda: "version: " + "9" * 5000,
    "scalar": lambda: "a: " + "9" * 4_000_000,
    "directives": lambda: "".join(f"%TAG !t{n}! x\n" for n in range(100_000)),
}


@pytest.mark.parametrize("case", OVER_A_LIMIT)
def test_limits_are_refused_quickly(load, case):
    content, start = OVER_A_LIMIT[case](), time.process_time()
    (message,) = errors(lambda: load(content))
    assert "limit" in message and len(message) < 200
    assert time.process_time() - start < 2


def test_all_mistakes_come_at_once_in_order(load):
    document = load(
        "- {op: add, Size: big, sise: 1}\n- op: mul\n  size:\n  OP: add\n- 3\n"
        '- {size: 1, size: 2, "a\\nb": 1}\n- {op: add, size: 13}\n- {op: add, size: 2,3}\n'
    )
    for row in document.root:
        with document.at(row):
            fields = document.mapping(row, "a row", ["op", "size"], required=["op"])
            with document.at(fields["size"]):
                if integer(fields["size"], "size") == 13:
                    raise InputError("13 is odd")
    assert errors(document.finish) == [
        'f.yaml:1: size must be an integer; it is "big"',
        'f.yaml:1: unknown key "sise"; did you mean "size"?',
        "f.yaml:2: size must be an integer; it is empty",
        'f.yaml:4: duplicate key "OP"; it was already given as "op" on line 2',
        'f.yaml:5: a row must be a mapping (key: value); it is "3"',
        'f.yaml:6: a row needs "op"',
        'f.yaml:6: duplicate key "size"; it was already given on line 6',
        'f.yaml:6: unknown key "a\\nb"; known: op, size',
        "f.yaml:7: 13 is odd",
        'f.yaml:8: stray "3"; inside { }, write a list as [a, b]',
    ]


def test_a_flood_of_mistakes_is_cut_short(load):
    document = load("".join(f"key{n}: 1\n" for n in range(5000)))
    with pytest.raises(InputError, match="stopped after") as caught, document.at(None), document.at(None):
        mapping(document.root, "the file", ["version"])
    assert len(str(caught.value).splitlines()) == nodes.MAX_ERRORS + 1
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_mapping_respells_keys():
    options = {"aliases": {"threads": "BlockSize"}, "kind": "parameter"}
    for key in ("blocksize", "THREADS"):
        assert mapping({key: 1}, "params", ["BlockSize"], **options) == {"BlockSize": 1}
    assert errors(
        lambda: mapping({"Blocksze": 1, "threads": 1, "BlockSize": 2}, "p", ["BlockSize"], **options)
    ) == [
        'unknown parameter "Blocksze"; did you mean "BlockSize"?',
        'duplicate key "BlockSize"; it was already given as "threads"',
    ]


@pytest.mark.parametrize(
    ("coerce", "spellings", "expected"),
    [
        (integer, [10, "10", "010", " +1_0 "], 10),
        (number, [1e-5, "1e-5", "1.0E-05", ".00001"], 1e-5),
        (number, [-math.inf, "-.inf", "-Inf"], -math.inf),
        (boolean, [True, 1, "True", "yes", "ON"], True),
        (boolean, [False, 0, "false", "No", "0"], False),
        (shape, [[0, 4], ("0", "4"), "0,4", "0x4", "0 X 4", "(0, 4)", "[0,4]"], (0, 4)),
        (shape, [7, "7", "(7,)"], (7,)),
        (shape, [[], "()"], ()),
        (integers, ["-1,2", [-1, "2"]], (-1, 2)),
        (name, ["add_relu", " add_relu"], "add_relu"),
        (lambda value, what: name(value, what, ["f16"], aliases={"half": "f16"}), ["F16", "Half"], "f16"),
        (lambda value, what: list(items(value, what)), ["a", ["a"], ("a",)], ["a"]),
    ],
)
def test_spellings(coerce, spellings, expected):
    for spelling in spellings:
        result = coerce(spelling, "it")
        assert result == expected and type(result) is type(expected)


@pytest.mark.parametrize(
    ("coerce", "values"),
    [
        (integer, [True, 1.5, "1.5", "1:30", "0x4", "", "٣", 2**63, 10**5000, [1]]),
        (number, [True, "nan", math.nan, "1e999", 10**5000, "1,5", [1]]),
        (boolean, [2, "maybe", [], 10**5000]),
        (shape, ["", "4x", "4,,4", "-1,4", [2, "a"], {"a": 1}, "4 4", [[1]]]),
        (name, ["../up", "a b", "{{x}}", "a\nb", "é", 3]),
        (items, []),
        (coercions.text, [[], 3]),
        (mapping, [[], "a"]),
    ],
)
def test_refusals_name_the_value(coerce, values):
    for value in [None, *values]:
        with pytest.raises(InputError, match="thing must be"):
            coerce(value, "thing")


def test_a_no_break_space_is_named(load):
    (error,) = errors(lambda: load("version:\xa01\nrows: []\n"))
    assert error.startswith("f.yaml:1: a no-break space")
