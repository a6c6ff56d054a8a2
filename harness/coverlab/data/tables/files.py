"""The kinds of file that hold a table, by suffix. Any other suffix is delimited text."""

import bz2
import csv
import gzip
import io
import lzma
import struct
import zlib
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import feather, parquet

from coverlab.data.tables.delimited import read_delimited
from coverlab.data.tables.sheet import Sheet
from coverlab.data.tables.stata import read_stata
from coverlab.errors import InputError
from coverlab.text import decode

_DECOMPRESS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
}
_DAMAGED = (ValueError, EOFError, csv.Error, lzma.LZMAError, struct.error, zlib.error, pa.ArrowException)


def read(path: Path) -> Sheet:
    reader = _parquet if path.is_dir() else _READERS.get(path.suffix.lower(), _text)
    try:
        return reader(path)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror or error}", str(path)) from None
    except _DAMAGED as error:
        raise InputError(f"cannot read it as a table: {str(error).strip()}", str(path)) from None


def _text(path: Path) -> Sheet:
    decompress = _DECOMPRESS.get(path.suffix.lower(), bytes)
    return read_delimited(decode(decompress(path.read_bytes())), str(path))


def _parquet(path: Path) -> Sheet:
    return Sheet.of(_frame(parquet.read_table(path)), str(path))


def _feather(path: Path) -> Sheet:
    return Sheet.of(_frame(feather.read_table(path)), str(path))


def _frame(table: pa.Table) -> pd.DataFrame:
    """Whole numbers beside a null would become floats, which merge long ids."""
    return table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}.get)


def _stata(path: Path) -> Sheet:
    return Sheet(read_stata(path), str(path))


def _workbook(path: Path) -> Sheet:
    """The first visible sheet that has cells. It may have a title or totals as a CSV may, so it is read as one."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        for name in visible:
            if rows := book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False):
                text = io.StringIO()
                csv.writer(text).writerows(map(_cell_text, row) for row in rows)
                return read_delimited(text.getvalue(), f"{path}, sheet {name}", delimiters=",", unit="row")
    except CalamineError as error:
        raise InputError(f"cannot read it as a workbook: {error}", str(path)) from None
    raise InputError("the workbook is empty", str(path))


def _cell_text(value: object) -> str:
    """With every digit, and on one line so that lines are the sheet's rows."""
    return repr(value).removesuffix(".0") if isinstance(value, float) else " ".join(str(value).splitlines())


_READERS: dict[str, Callable[[Path], Sheet]] = {
    **dict.fromkeys((".parquet", ".pq"), _parquet),
    **dict.fromkeys((".feather", ".arrow"), _feather),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _workbook),
    ".dta": _stata,
}
