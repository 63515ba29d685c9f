"""Cost tables, as people really save them."""

import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from brinell import InputError
from brinell.data.costs import read_costs
from brinell.store.risk_records import ANY, SEVERITIES, Costs

NAMES = ("ID card", "útlevél", "護照, old")
CLEAN = {0: {1: 4, 2: 2}, 1: {0: 1}, 2: {1: 5}}
ROWS = [["ID card", "útlevél", 4], ["ID card", "護照, old", 2], ["útlevél", "ID card", 1], ["護照, old", "útlevél", 5]]
MATRIX = [[None, *NAMES], [NAMES[0], None, 4, 2], [NAMES[1], 1, 0, None], [NAMES[2], None, 5, "-"]]
HEAD = ["true", "predicted", "severity"]


def read(source, names=NAMES, encoding="utf-8"):
    return read_costs(source, names, SEVERITIES, ANY, encoding)


@pytest.fixture
def from_text(tmp_path):
    def load(text, names=NAMES, encoding="utf-8"):
        (tmp_path / "costs.csv").write_bytes(text.encode(encoding))
        return read(tmp_path / "costs.csv", names)

    return load


@pytest.fixture
def from_sheets(tmp_path):
    def load(names=NAMES, **sheets):
        book = openpyxl.Workbook()
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "costs.xlsx")
        return read(tmp_path / "costs.xlsx", names)

    return load


@given(
    separator=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\r\n\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    case=st.sampled_from([str, str.upper, str.title]),
    space=st.sampled_from(["", " ", "\xa0"]),
    decimals=st.sampled_from(["", ".0", ",0"]),
    title=st.sampled_from([[], [["Costs of errors"]], [["Version", 2], []]]),
    order=st.permutations(range(3)),
    margins=st.tuples(st.integers(0, 2), st.integers(0, 2)),
)
@pytest.mark.parametrize("layout", ["rows", "bare rows", "matrix"])
def test_every_way_of_saving_gives_the_same_costs(
    tmp_path_factory, layout, separator, ending, encoding, case, space, decimals, title, order, margins
):
    def cell(value):
        text = "" if value is None else f"{value}{decimals}" if isinstance(value, int) else case(value)
        return f'"{space}{text}"' if separator in text else f"{space}{text}{space}"

    table = {
        "rows": [[row[at] for at in order] for row in [HEAD, *ROWS]],
        "bare rows": ROWS,
        "matrix": [[row[0], *(row[at + 1] for at in order)] for row in MATRIX],
    }[layout]
    table = [[None] * margins[0] + row + [None] * margins[1] for row in table]
    file = tmp_path_factory.mktemp("costs") / "costs.csv"
    file.write_bytes(ending.join(separator.join(map(cell, row)) for row in title + table).encode(encoding))
    assert read(file, encoding=encoding.removesuffix("-sig")) == CLEAN


@pytest.mark.parametrize(
    "text",
    [
        "True class,Predicted class,Severity (1-5),Why\na,b,4,fraud\nb,a,1,\na,a,0,",
        ",trueLabel,pred_label,cost\n0,a,b,4\n1,b,a,1",
        "sep=;\nlabel;read as;severity\na;b;4\nb;a;1",
        "true\\predicted,a,b\na,,4\nb,1,",
        "predicted/true,a,b\na,,1\nb,4,",
        ",,True class,\n,,a,b\nPredicted,a,,1\n,b,4,",
        ",,Predicted class,\n,,a,b\nTrue,a,,4\n,b,1,",
        '"a","b"\n"a",0,4\n"b",1,0',
        "0,1,4\n1,0,1",
        'true,predicted,severity,why\na,b,4.00E+00,"fraud,\nsays a, and so on"\nb,a,1,',
        ",0,1,2\n0,0,4,\n1,1,0,\n2,,,0",
        "true,predicted,severity\n0,b,4\n1,0,1\n1,0,1",
    ],
)
def test_other_layouts(from_text, text):
    assert from_text(text, ("a", "b", "c")) == {0: {1: 4}, 1: {0: 1}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no table of the model's classes"),
        ("true,predicted,severity", "grades no confusion"),
        ("a,b,6", "line 1: 'a' read as 'b' has the severity '6'"),
        ("a,b,0", "from 1 to 5"),
        ("a,b,high\nb,a,low", "has the severity 'high'"),
        ("a;b;3,5", "has the severity '3,5'"),
        ("true,predicted,severity\na,b,3,5", "line 2 has more numbers than headings"),
        ("true,predicted,severity\na,b,3,\nb,a,3,5", "line 3 has more numbers than headings"),
        ("true,predicted,severity,\na,b,3,5", "line 2 has more numbers than headings"),
        ("true,predicted,severity\na,b,", "has the severity ''"),
        ("a,b,4\n\nA,B,5", "line 3: 'A' read as 'B' has two severities"),
        ('true,predicted,severity,why\na,b,2,"fraud\nb,a,5,', "quote before 'fraud'"),
        ("a,a,1", "read as itself"),
        ("x,b,2\na,b,4", "line 1: 'x' does not name exactly one class"),
        (",a,x\na,,4\nb,1,2", "'x' does not name exactly one class"),
        ("a,b\nb,a", "only two columns"),
        ("jósolt;valódi;súly\na;b;4", "Cannot tell which column"),
        ("0,1,2\n1,0,5\n2,1,0", "square of bare numbers"),
        (",1,2\n1,,2\n2,1,", "square of bare numbers"),
        ("predicted,a,b\na,,4\nb,1,", "whether rows or columns"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(from_text, text, cause):
    with pytest.raises(InputError, match=cause):
        from_text(text, ("a", "b", "c"))


def test_workbooks(from_sheets):
    assert from_sheets(notes=[["Agreed in May"]], grades=[["Costs"], [], HEAD, *ROWS]) == CLEAN
    assert from_sheets(grades=[[None, *row] for row in MATRIX]) == CLEAN
    assert from_sheets(old=ROWS[:1], Costs=ROWS) == CLEAN
    assert from_sheets(("=1+1", "b"), grades=[["=1+1", "b", 3.0]]) == {0: {1: 3}}
    with pytest.raises(InputError, match="several sheets"):
        from_sheets(old=ROWS, new=ROWS)
    with pytest.raises(InputError, match=r"has the severity '=2\+2'"):
        from_sheets(grades=[MATRIX[0], [NAMES[0], None, "=2+2", 2]])


def test_files_that_cannot_be_read(tmp_path):
    (tmp_path / "cut.xlsx").write_bytes(b"PK\x03\x04")
    (tmp_path / "latin.csv").write_bytes("ID card,útlevél,4".encode("cp1250"))
    (tmp_path / "long.csv").write_text("ID card,útlevél,4\n" + "," * 1000 + "x" + ("\n" + "," * 1000 + "x") * 2000)
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(21 * 2**20)
    with zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("sheet.xml", bytes(129 * 2**20))
    causes = {"cut.xlsx": "as a workbook", "latin.csv": "UTF-8", "none.xlsx": "check the path", "old.xls": "as .xlsx"}
    for name, cause in (causes | dict.fromkeys(("big.csv", "long.csv", "packed.xlsx"), "over the limit")).items():
        with pytest.raises(InputError, match=cause):
            read(tmp_path / name)


def test_dicts():
    assert read({(label, prediction): severity for label, prediction, severity in ROWS}) == CLEAN
    assert read({"id_card": {1: 4.0, "護照": "2"}, 1: {0: 1, 1: 0}, 2: {"1": 5}}) == CLEAN
    for wrong in ({"ID card": 4}, {(0, 1): True}, {(0, 1): None}, {(0, 3): 2}, {}, [[0, 1, 4]]):
        with pytest.raises(InputError):
            read(wrong)


def test_wildcards_and_the_default(from_text):
    costs = Costs(source="", listed=from_text("a,b,1\na,*,4\n*,c,5\n*,b,3\n*,*,2", ("a", "b", "c", "d")))
    assert [costs.row(label, 4) for label in range(4)] == [[0, 1, 5, 4], [2, 0, 5, 2], [2, 3, 0, 2], [2, 3, 5, 0]]
    assert Costs(source="", listed=CLEAN).row(1, 3) == [1, 0, 3]


def test_only_what_is_listed_is_held(from_text):
    names = [f"kind {index}" for index in range(20_000)]
    assert from_text("true,predicted,severity\nKind 7,kind 19999,5", names) == {7: {19_999: 5}}


@pytest.mark.parametrize(
    ("above", "corner", "transposed"),
    [
        (",Costs from the risk team\n", "", False),
        (",Expected loss\n", "", False),
        (",True class\n", "", True),
        ("", "Predicted → / Actual ↓", False),
        ("", "Actual → / Predicted ↓", True),
        ("", "true -> predicted", False),
        ("", "columns: predicted / rows: true", False),
    ],
)
def test_only_a_corner_or_a_caption_turns_a_matrix(tmp_path, above, corner, transposed):
    (tmp_path / "costs.csv").write_text(f"{above}{corner},id,passport,licence\nid,,5,1\npassport,1,,1\nlicence,1,1,\n")
    listed = read_costs(tmp_path / "costs.csv", ["id", "passport", "licence"], range(1, 6), -1)
    assert (listed[0][1], listed[1][0]) == ((1, 5) if transposed else (5, 1))
