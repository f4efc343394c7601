import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphgym_ext.errors import InputError
from graphgym_ext.study.rows import parse_grid, read_aliases, read_grid

CLEAN = "gnn.layers_mp l_mp [2,4]\ngnn.act act ['relu','elu']\n\ngnn.dropout drop [0.0,0.5]\n"


def table(blocks):
    return [[(row.key, row.alias, row.values) for row in block] for block in blocks]


def test_rows_cross_and_blank_lines_part_blocks():
    assert table(parse_grid(CLEAN, "g")) == [
        [("gnn.layers_mp", "l_mp", ["2", "4"]), ("gnn.act", "act", ["relu", "elu"])],
        [("gnn.dropout", "drop", ["0.0", "0.5"])],
    ]


@pytest.mark.parametrize(
    "old, new",
    [
        ("[2,4]", "[2,4] # a note, with [brackets] and an apostrophe's quote"),
        ("[2,4]", "[2,4]#note"),
        ("[2,4]", "[ 2, 4, ]  "),
        ("[2,4]\n", "[2,4]\n#gnn.dropout d [0.5]\n  # comments do not end a block\n"),
        ("'relu','elu'", "relu,elu"),
        ("'relu','elu'", "‘relu’,“elu”"),
        (" ", "\t"),
        (" ", "\N{NO-BREAK SPACE}"),
        ("\n\n", "\n \t\n\n\n"),
        ("gnn.act act", "gnn.act"),
    ],
)
def test_rows_as_people_type_them(old, new):
    assert table(parse_grid(CLEAN.replace(old, new), "g")) == table(parse_grid(CLEAN, "g"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_as_editors_save_them(tmp_path, encoding):
    text = f"# größe\n{CLEAN}dataset.name data [données]\n"
    (tmp_path / "g.txt").write_text(text, encoding=encoding, newline="\r\n")
    assert table(read_grid(tmp_path / "g.txt")) == table(parse_grid(text, "g"))


def test_lists_tuples_and_quotes_within_a_row():
    [[row]] = parse_grid("k a [[1,2],(3,4),[],'a #(b), c']", "g")
    assert row.values == [["1", "2"], ["3", "4"], [], "a #(b), c"]


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "has no rows"),
        ("# only\n", "has no rows"),
        ("\ngnn.act act relu", "line 2: expected a key"),
        ("gnn.act act [relu", "line 1: the list is not valid YAML"),
        ("gnn.act act [relu] elu", "not valid YAML"),
        ("gnn.act act []", "has no values"),
        ("optim.base_lr lr [0,01]", "decimal point"),
        ("model.budget b [10,000]", "decimal point"),
        ("a x [1]\na y [2]", "line 2: a is already"),
        ("a x [1]\nb x [2]", "the alias x is already"),
        ("a x " + "[" * 5000, "limit of 16"),
    ],
)
def test_refusals_name_the_line(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_grid(text, "g")


def test_alias_file(tmp_path):
    (tmp_path / "a").write_text("# dimensions\nact  bn,drop act\r\n")
    assert read_aliases(tmp_path / "a") == ["act", "bn", "drop"]


value = st.one_of(
    st.integers(1, 10**6),
    st.floats(1e-9, 1e3),
    st.booleans(),
    st.text("abc XYZ_/#,[]():=-", min_size=1, max_size=6),
)
block = st.dictionaries(
    st.from_regex(r"[a-z]{1,4}\.[a-z_]{1,4}", fullmatch=True),
    st.lists(value, min_size=1, max_size=4),
    min_size=1,
    max_size=3,
)


@given(st.lists(block, min_size=1, max_size=3), st.sampled_from([" ", "\t", "  "]), st.booleans())
def test_python_lists_read_back(blocks, gap, comment):
    end = " # note\n" if comment else "\n"
    text = "\n".join(
        "".join(gap.join([key, key, repr(values)]) + end for key, values in rows.items())
        for rows in blocks
    )
    assert table(parse_grid(text, "g")) == [
        [(key, key, [str(v) for v in values]) for key, values in rows.items()] for rows in blocks
    ]


@given(st.text("ab.01 \t\n,[]()'\"#:&*!{}?-%@`|>\\\x00", max_size=30))
def test_any_text_is_read_or_refused(text):
    try:
        blocks = parse_grid(f"key alias [{text}]", "g")
    except InputError:
        return
    assert all(row.values for rows in blocks for row in rows)
