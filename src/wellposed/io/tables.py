"""Numbers in text files, as people and spreadsheets save them."""

import csv
import json
import math
import re
from pathlib import Path

import numpy as np

from wellposed.errors import InputError
from wellposed.io.files import reading

TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".dat", ".asc")
LARGEST_TEXT = 2**26  # bytes
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_BAD_CELL = re.compile(r"n/?a|null|none|[-?.]+|[-+.]?\d[\w.]*%?", re.IGNORECASE)
_SPREADSHEET_ERROR = re.compile(r"#(N/A\b|(DIV/0|VALUE|REF|NUM|NULL)!|NAME\?)")


def _lines(path: Path) -> tuple[str, list[tuple[int, str]]]:
    """The header, and the numbered lines after it, without blanks and comments."""
    with reading(path):
        if path.stat().st_size > LARGEST_TEXT:
            raise InputError(f"{path} is past the limit of 64 MB for text")
        raw = path.read_bytes()
    # Numbers are ASCII, as JSON's first characters are. Other letters matter only as degree signs.
    text = raw.decode(json.detect_encoding(raw), "replace").replace("−", "-")
    text = re.sub(r"(?<=\d) ?[°\ufffd]+(?!\d)", "", text)
    if not re.search(r"[\r\n]", text.strip()):  # a matrix on one line, as Python or MATLAB has it
        text = re.sub(r"\],? *\[", "\n", text)
        text = text.replace(";", "\n") if re.match(r"\s*\[[^;]*\d[ ,]+\S+;", text) else text
    header, before = "", None
    lines: list[tuple[int, str]] = []
    for number, line in enumerate(text.splitlines(), 1):
        if error := _SPREADSHEET_ERROR.search(line):
            raise InputError(f"{path}, line {number}: {error[0]!r} is not a finite number")
        content = re.split(r"#|(?<!\d)%|//", line)[0].strip(" ").strip("[]")
        words = _words(content)
        is_index = line[:1] in ",;\t" and words == [str(k) for k in range(len(words))]  # of pandas
        if words and (lines or (all(map(_is_number, words)) and not is_index)):
            lines.append((number, content.replace("[", "").replace("]", "")))
        elif not lines:
            header += line + "\n"
            before = None if is_index and words else (number, content) if words else before
    if not lines:
        raise InputError(f"{path} holds no line of numbers")
    if before is not None and _is_data(before[1], lines[0][1]):
        lines.insert(0, before)  # so that its bad cell is named
    elif before is not None and _lacks_a_column(before[1], lines[0][1]):
        raise InputError(f"{path}, line {lines[0][0]}: a value is missing")
    return header, [(number, line.strip()) for number, line in lines]


def _words(line: str) -> list[str]:
    return re.findall(r"[^\s,;\"'\[\]]+", line)


def _is_data(line: str, following: str) -> bool:
    """Whether the line above the numbers is a row of them with a bad cell, and no header."""
    words, others = _words(line), _words(following)
    is_numeric = [_is_number(word) or bool(_BAD_CELL.fullmatch(word)) for word in words]
    has_labels = len(words) > 3 and all(is_numeric[1:]) and not is_numeric[0]
    if has_labels and words[1:] == [str(k) for k in range(len(words) - 1)]:  # of a data frame
        return False
    is_row = len(words) == len(others) or _cells(line) == _cells(following)
    return is_row and 2 * sum(is_numeric) >= len(words)


def _cells(line: str) -> int:
    """How many a line has, with the empty ones. Commas count only if nothing else parts them."""
    return len(re.split(r"[;\t]" if re.search(r"[;\t]", line) else ",", line))


def _lacks_a_column(header: str, line: str) -> bool:
    named = re.search(r"[,;\t]\s*[^\s,;]+[^,;\t]*$", header)
    return bool(named and _cells(header) == _cells(line) and re.search(r"[,;\t] *$", line))


def _is_number(word: str) -> bool:
    return bool(_NUMBER.fullmatch(word)) or word.lower().lstrip("+-") in ("nan", "inf")


def _rows(path: Path, lines: list[tuple[int, str]], decimal_comma: bool) -> list[list[float]]:
    rows = []
    for number, line in lines:
        if '"' in line and not re.search(r"[;\t]", line):
            cells = next(csv.reader([line], skipinitialspace=True))
        else:
            cells = re.split(r"[;\s]+" if decimal_comma else r"[,;\s]+", line.replace('"', ""))
        if re.search(r"\d\s*([,;])\s*\1[\s,;]*[-+.\d]|\d\t\t+[-+.\d]", line):
            raise InputError(f"{path}, line {number}: a value is missing")
        cells = [cell.strip() for cell in cells if cell.strip()]
        if wrong := [cell for cell in cells if not _NUMBER.fullmatch(cell)]:
            raise InputError(f"{path}, line {number}: {wrong[0][:20]!r} is not a finite number")
        rows.append([float(cell.replace(",", ".")) for cell in cells])
        if not all(map(math.isfinite, rows[-1])):
            raise InputError(f"{path}, line {number}: a number is too large")
    return rows


def _has_decimal_commas(lines: list[tuple[int, str]]) -> bool:
    """Commas can be decimal points only if each sits inside a number of its own."""
    words = [word for _, line in lines for word in re.split(r"[;\s\"]+", line) if word]
    return all(_NUMBER.fullmatch(word) and "." not in word and word[-1] != "," for word in words)


def _may_part_thousands(text: str) -> bool:
    """As in 1,000 beside 500."""
    words = re.split(r"[;\s]+", text)
    is_grouped = all(re.fullmatch(r"\d{1,3}(,\d{3})*", word) for word in words)
    return is_grouped and "," in text and any(len(word) == 3 for word in words)


def _counts(values: np.ndarray, least: int = 3) -> bool:
    return len(values) >= least and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def read_matrix(path: Path) -> np.ndarray:
    """A table, less the numbers of its rows and columns that a data frame adds."""
    header, lines = _lines(path)
    separated = any(re.search(r"[;\s]", line) for _, line in lines)
    decimal_comma = separated and _has_decimal_commas(lines)
    if decimal_comma and _may_part_thousands(" ".join(line for _, line in lines)):
        raise InputError(f"{path}: its commas could be decimal points, or part the thousands")
    rows = _rows(path, lines, decimal_comma)
    has_corner = re.match(r'("")? *[,;\t]', header.rstrip("\n").rpartition("\n")[2])
    if has_corner and _counts(np.array([row[0] for row in rows]), least=2):
        rows = [row[1:] for row in rows]
    elif rows[0][0] == 0 and _counts(np.array(rows[0])) and len(rows) not in (1, len(rows[0])):
        width, rows, lines = len(rows[0]), rows[1:], lines[1:]
        rows = [
            row[1:] if len(row) == width + 1 and row[0] == k else row for k, row in enumerate(rows)
        ]
    for (number, _), row in zip(lines, rows, strict=True):
        if len(row) != len(rows[0]):
            raise InputError(
                f"{path}, line {number}: {len(row)} values, where the first has {len(rows[0])}"
            )
    return np.array(rows)


def read_angles(path: Path) -> np.ndarray:
    """A list in degrees: in a row, or in a column with or without a running number before it."""
    header, lines = _lines(path)
    decimal_comma = _has_decimal_commas(lines)
    if decimal_comma and all(re.fullmatch(r"-?\d+,\d+", line) for _, line in lines):
        whole, rest = np.array([line.split(",") for _, line in lines], float).T
        if "," in header.rstrip().rpartition("\n")[2] and _counts(whole):
            decimal_comma = False
        elif _counts(whole) and np.ptp(rest) > 0:
            raise InputError(
                f"{path}: {lines[-1][1]} could be a decimal, or a view's number and its angle: "
                "use decimal points, or add a header"
            )
    rows = _rows(path, lines, decimal_comma)
    angles = np.array([value for row in rows for value in row])
    if len(rows) > 1 and max(map(len, rows)) > 1:
        names = re.split(r"[,;\t]", header.lower().rstrip().rpartition("\n")[2])
        named = [k for k, name in enumerate(names) if re.search("angle|theta|tilt", name)]
        if {len(row) for row in rows} == {len(names)} and len(named) == 1:
            angles = angles[named[0] :: len(names)]
        elif {len(row) for row in rows} == {2} and _counts(angles[::2]):
            angles = angles[1::2]
        elif short := [k for k, row in enumerate(rows[:-1]) if len(row) != len(rows[0])]:
            raise InputError(f"{path}, line {lines[short[0]][0]}: a value is missing or extra")
        elif not ((np.diff(angles) > 0).all() or (np.diff(angles) < 0).all()):
            raise InputError(f"{path} has several columns: keep only the angles")
    units = re.findall(r"(?<![a-z-])(rad|deg)(?:ians?|rees?)?\b", header.lower())
    return np.rad2deg(angles) if set(units) == {"rad"} else angles
