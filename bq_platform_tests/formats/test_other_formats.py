"""JSON, Avro, workbooks and gzip, and the limits on all formats."""

import gzip
import io
import resource
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import openpyxl
import pytest

from bq_platform.formats import pipeline
from bq_platform_tests.rig.reading import read_file

ONE, TWO = '{"id": "007", "n": 1}', '{"id": "008", "n": 2.5}'


@pytest.mark.parametrize(
    "text",
    [
        f"{ONE}\n{TWO}\n",
        f"\ufeff{ONE}\r\n\r\n{TWO}",
        f"[{ONE},{TWO}]",
        f"[\n  {ONE},\n  {TWO}\n]\n",
        f'{{"count": 2, "data": [{ONE}, {TWO}]}}',
    ],
)
@pytest.mark.parametrize("name", ["a.json", "a.JSONL.gz"])
def test_json_in_any_layout(text, name):
    content = gzip.compress(text.encode()) if name.endswith("gz") else text
    found = read_file(name, content, columns={"id": "STRING", "n": "NUMERIC"})
    assert found == [{"id": "007", "n": 1}, {"id": "008", "n": Decimal("2.5")}]


def test_json_keeps_its_types_and_every_digit(local):
    text = (
        '{"day": "2024-01-01", "big": 12345678901234567890, "exact": 0.12345678901234567891, '
        '"nest": {"tags": ["a"]}, "mixed": 1}\n{"mixed": "x", "late": true}\n'
    )
    local.declare().write("a.jsonl", text)
    local.load()
    assert local.types() == {
        "day": "STRING",
        "big": "NUMERIC",
        "exact": "BIGNUMERIC",
        "nest": "STRUCT<tags ARRAY<STRING>>",
        "mixed": "JSON",
        "late": "BOOL",
    }
    assert local.rows("big, exact")[0] == (12345678901234567890, "0.12345678901234567891")


def test_a_key_may_be_absent_from_records_but_not_from_the_whole_file(local, monkeypatch):
    monkeypatch.setattr("bq_platform.formats.text_stream.CHUNK_BYTES", 24)
    local.declare(columns={"a": "INT64", "b": "INT64"})
    local.write("some.jsonl", '{"a": 1}\n' * 3 + '{"b": 2}\n')
    local.write("none.jsonl", '{"a": 1}\n' * 3)
    local.write("empty.json", "[]")
    assert "none.jsonl is held: it lacks the declared column b" in local.fault()
    assert local.values("b") == [None, None, None, 2]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (f'{ONE}\n{TWO}\n\n{{"id": ', "line 4, value"),
        (f'[\n{ONE},\n{{"n": "x"}}]', "line 3, column n, value 'x'"),
        (f"[\n{ONE},\n{TWO}", "line 3: it is not valid JSON"),
        ("[1]", "not a JSON object"),
        ('{"n": ' + "[" * 100_000, "nests more deeply"),
    ],
)
def test_bad_json_is_named_by_its_line(text, says):
    assert says in read_file("a.json", text, columns={"n": "NUMERIC"})


def test_avro_keeps_its_types():
    fields = {
        "n": {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2},
        "at": ["null", {"type": "long", "logicalType": "timestamp-micros"}],
        "m": {"type": "map", "values": "long"},
        "either": ["string", "long"],
    }
    schema = {
        "type": "record",
        "name": "r",
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }
    row = {"n": Decimal("1.25"), "at": datetime(2024, 1, 1, tzinfo=UTC), "m": {"a": 1}, "either": 5}
    fastavro.writer(file := io.BytesIO(), schema, [row])
    assert read_file("a.avro", file.getvalue()) == [
        row | {"m": [{"key": "a", "value": 1}], "either": "5"}
    ]
    assert "not a whole Avro file" in read_file("a.avro", file.getvalue()[:-20])


def workbook(change=lambda sheet: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    change(sheet)
    book.save(file := io.BytesIO())
    return file.getvalue()


COLUMNS = {"id": "STRING", "day": "DATE", "amount": "NUMERIC"}
SHEET = [
    ["Payments"],
    [],
    ["ID", "Day", "Amount"],
    [67872, date(2024, 1, 2), 0.1 + 0.2],
    ["007", "31.01.2024", "7 931,29"],
    [8, None, 1.234],
]


def test_a_workbook_s_cells_load_as_they_are_shown():
    def pad(sheet):
        sheet["A4"].number_format = "000000"

    found = read_file("a.xlsx", workbook(pad, notes=[["hello"]], data=SHEET), columns=COLUMNS)
    assert [tuple(row.values()) for row in found] == [
        ("067872", date(2024, 1, 2), Decimal("0.3")),
        ("007", date(2024, 1, 31), Decimal("7931.29")),
        ("8", None, Decimal("1.234")),
    ]


@pytest.mark.parametrize(
    ("cell", "value", "says"),
    [
        ("C6", "#DIV/0!", "line 6, column amount, value '#DIV/0!'"),
        ("C6", "=1+1", "without their results"),
        ("XFD1048576", 1, "spans over"),
    ],
)
def test_a_cell_is_never_silently_empty(cell, value, says):
    content = workbook(lambda sheet: sheet.__setitem__(cell, value), data=SHEET)
    assert says in read_file("a.xlsx", content, columns=COLUMNS)


def test_two_sheets_that_fit_need_choosing():
    content = workbook(January=SHEET, February=SHEET[:4])
    assert "Set the source's `sheet`" in read_file("a.xlsx", content, columns=COLUMNS)
    assert len(read_file("a.xlsx", content, {"sheet": "february"}, columns=COLUMNS)) == 1
    assert "not a whole xlsx" in read_file("a.xlsx", content[:-50])


def test_gzip_is_undone_exactly_once_and_must_be_whole(monkeypatch):
    packed = gzip.compress(b"v\n1\n")
    assert read_file("a.csv.gz", packed) == read_file("a.csv.gz", "v\n1\n") == [{"v": "1"}]
    assert "not a whole gzip" in read_file("a.csv.gz", packed[:-4])
    monkeypatch.setattr(pipeline, "ANY_EXPANSION_BYTES", 1000)
    assert "expands to over" in read_file("a.csv.gz", gzip.compress(b"\n" * 10**7))


def test_files_beyond_the_limits_are_refused_under_a_memory_cap(local):
    local.declare()
    local.write("bomb.csv.gz", gzip.compress(b"0" * (16 << 20)) * 64)
    local.write("field.csv", "v\n" + "x" * (40 << 20))
    local.write("wide.csv", ",".join(f"c{n}" for n in range(100_000)))
    local.write("deep.json", '{"a":' * 50_000)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    held = local.bqp("sync", preexec_fn=cap).stderr
    for says in ("expands to over", "line of over 32 MiB", "100,000 columns", "nests more deeply"):
        assert says in held


@pytest.mark.parametrize(
    "text", [f'{{"data": [\n  {ONE},\n  {TWO}\n]}}', f'{{"data": [{ONE},\n{TWO}], "n": 2}}']
)
def test_a_wrapper_with_a_record_on_each_line_is_not_json_lines(text):
    found = read_file("a.json", text, columns={"id": "STRING", "n": "NUMERIC"})
    assert [row["id"] for row in found] == ["007", "008"]


@pytest.mark.parametrize("items", ["[]", '[{"id": 8}, {"id": 9}]'])
@pytest.mark.parametrize("name", [{"from": "owner.name"}, {"optional": True}])
def test_a_lone_record_s_own_list_is_not_the_records(items, name):
    text = f'{{"id": 7, "owner": {{"name": "Ann"}}, "items": {items}}}\n'
    found = read_file("a.jsonl", text, columns={"id": "INT64", "name": name})
    assert [row["id"] for row in found] == [7]


@pytest.mark.parametrize("codec", ["deflate", "bzip2", "xz"])
def test_a_damaged_avro_file_is_held(codec):
    schema = {"type": "record", "name": "r", "fields": [{"name": "n", "type": "long"}]}
    fastavro.writer(file := io.BytesIO(), schema, [{"n": n} for n in range(99)], codec=codec)
    whole = file.getvalue()
    for content in (whole[:-40], whole.replace(b'"name": "r"', b'"nome": "r"')):
        assert "not a whole Avro file" in read_file("a.avro", content)
    if codec != "deflate":  # which has no checksum
        assert "not a whole" in read_file("a.avro", whole[:-110] + bytes(90) + whole[-20:])


def test_avro_compressed_as_spark_writes_it_loads():
    schema = {"type": "record", "name": "r", "fields": [{"name": "n", "type": "long"}]}
    fastavro.writer(file := io.BytesIO(), schema, [{"n": 1}], codec="snappy")
    assert read_file("a.avro", file.getvalue()) == [{"n": 1}]
