"""Text files and tables, as people and spreadsheets save them."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from extender.workloads.workload import WorkloadError

MAX_FILE_BYTES = 512 * 2**20
MAX_ROWS = 500_000
_HEADER_WITHIN = 30
_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise WorkloadError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES)
    except OSError as error:
        raise WorkloadError(f"{path}: {error.strerror}") from error
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    else:
        encoding = {0: "utf-16-be", 1: "utf-16-le"}.get(data[:2].find(0), "utf-8-sig")
    return data.decode(encoding, errors="replace").replace("\r\n", "\n").replace("\r", "\n")


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]
    delimiter: str

    def error(self, column: str, problem: str) -> WorkloadError:
        value = self.cells.get(column, "")[:60]
        return WorkloadError(f"{self.path}, line {self.line}, column {column}: {value!r} {problem}")

    def text(self, column: str) -> str:
        if not self.cells.get(column):
            raise self.error(column, "is empty")
        return self.cells[column]

    def number(self, column: str, most: int = 10**12) -> float:
        # 1,000 is a thousand in some countries and one in others; 1,5 and 1000,0 are plain.
        text = re.sub(r",(?=\d{1,2}$)", ".", self.text(column))
        if not _NUMBER.fullmatch(text) or float(text) > most:
            raise self.error(column, f"is not a number from 0 to {most}, in plain digits")
        if self.delimiter == ";" and _THOUSANDS.fullmatch(text):
            raise self.error(column, "may be thousands or a fraction; write it in plain digits")
        return float(text)

    def whole(self, column: str, most: int = 10**9) -> int:
        value = self.number(column, most)
        if not value.is_integer() or _THOUSANDS.fullmatch(self.cells[column]):
            raise self.error(column, "is not a whole number, in plain digits")
        return int(value)

    def optional(self, column: str) -> float | None:
        return self.number(column) if self.cells.get(column) else None


def find_table(
    path: Path, text: str, layouts: Mapping[str, Set[str]]
) -> tuple[str, Iterator[Row]] | None:
    """The layout whose columns a line near the top names, and the rows below that line."""
    nearly = None
    for index, line in enumerate(islice(io.StringIO(text), _HEADER_WITHIN)):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:4096]], delimiter=delimiter, skipinitialspace=True), [])
            header = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
            for layout, columns in layouts.items():
                missing = columns - set(header)
                if not missing:
                    return layout, _rows(path, text, index + 1, header, delimiter)
                if len(missing) < len(columns) / 2 and not nearly:
                    nearly = f"{path}, line {index + 1}: no column {', '.join(sorted(missing))}"
    if nearly:
        raise WorkloadError(nearly)
    return None


def _rows(path: Path, text: str, skip: int, header: list[str], delimiter: str) -> Iterator[Row]:
    if twice := next((name for name in header if name and header.count(name) > 1), None):
        raise WorkloadError(f"{path}, line {skip}: two columns are named {twice}")
    if text.count("\n") > MAX_ROWS + skip:
        raise WorkloadError(f"{path}: more than the limit of {MAX_ROWS} rows")
    body = islice(io.StringIO(text), skip, None)
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells[len(header) :]):
                raise csv.Error(f"{len(cells)} values under {len(header)} columns")
            if any(cells):
                named = dict(zip(header, cells, strict=False))
                yield Row(path, skip + reader.line_num, named, delimiter)
    except csv.Error as error:
        raise WorkloadError(f"{path}, line {skip + reader.line_num}: {error}") from error
