"""A table of numbers reads the same however it was saved, and a bad cell is never skipped."""

from itertools import product

import numpy as np
import pytest

import wellposed as wp
from wellposed.io.tables import read_angles, read_matrix

PSF = np.array([[0.5, 1.25, 0.5], [2.5, 6.25, 2.5], [0.5, 1.25, 0.75]])
ANGLES = np.array([[0, -7.5], [1, 22.5], [2, 45.25], [3, 67.5]])
TABLES = {"psf": (read_matrix, PSF, PSF), "angles": (read_angles, ANGLES, ANGLES[:, 1])}
TABLES["one column"] = read_angles, ANGLES[:, 1:], ANGLES[:, 1]
SPELLINGS = [(",", "."), (";", "."), (";", ","), ("\t", "."), ("\t", ","), (" ", "."), (", ", ".")]
ENCODINGS = [
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "cp1252",
    "mac_roman",
]


def cells_of(table, point="."):
    return [[f"{value:g}".replace(".", point) for value in row] for row in table]


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_delimiter_and_line_ending(kind, encoding, tmp_path):
    (read, table, expected), path = TABLES[kind], tmp_path / "a.csv"
    for (delimiter, point), ending, has_header in product(SPELLINGS, ("\n", "\r\n", "\r"), (0, 1)):
        rows = [["Größe", "b", "c"][: table.shape[1]]] * has_header + cells_of(table, point)
        path.write_bytes(ending.join(map(delimiter.join, rows)).encode(encoding))
        assert np.array_equal(read(path), expected), path.read_bytes()


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("cell", ["n/a", "NaN", "#N/A", "#DIV/0!", "1O", "?", "-", "", "1.5.2"])
def test_a_bad_cell_is_refused_wherever_it_is(kind, cell, tmp_path):
    (read, table, _), path = TABLES[kind], tmp_path / "a.csv"
    for (row, column), delimiter in product(np.ndindex(table.shape), ",;\t"):
        cells = cells_of(table)
        cells[row][column] = cell
        path.write_text("\n".join(map(delimiter.join, cells)))
        if (kind, cell) != ("one column", ""):  # which is a blank line, and shows in the count
            with pytest.raises(wp.InputError, match=r"a\.csv"):
                print(path.read_text(), read(path))


def test_numbers_of_rows_beside_an_empty_column_are_no_angles(tmp_path):
    (tmp_path / "a.csv").write_text("view,angle\n1,\n2,\n3,\n")
    with pytest.raises(wp.InputError, match="line 2: a value is missing"):
        read_angles(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "text",
    [
        '"","V1","V2","V3"\n"1",0,1,2\n"2",1,4,1\n"3",2,1,0',
        ",a,b,c\n0,0,1,2\n1,1,4,1\n2,2,1,0",
        "[[0, 1, 2], [1, 4, 1], [2, 1, 0]]",
        "[0 1 2; 1 4 1; 2 1 0]",
        "0 1 2\n1 4 1\n2 1 0 % a comment",
    ],
)
def test_a_matrix_as_r_pandas_python_and_matlab_write_it(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert read_matrix(tmp_path / "a.csv").tolist() == [[0, 1, 2], [1, 4, 1], [2, 1, 0]]


@pytest.mark.parametrize("text", ["5%\t10%\n5%\t10%", "1,000\t2,000\n500\t4,000"])
def test_percents_and_thousands_are_refused(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(wp.InputError, match=r"a\.csv"):
        read_matrix(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "text",
    [
        "angle,exposure\n0,100\n1,100\n2,100",
        "# from radians to degrees\n0\n1\n2",
        ",0\n0,0.0\n1,1.0\n2,2.0",
    ],
)
def test_a_header_says_which_numbers_are_degrees(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert read_angles(tmp_path / "a.csv").tolist() == [0, 1, 2]
