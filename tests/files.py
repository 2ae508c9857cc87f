"""Files for tests of the readers: sound ones of each format, and small ones that unpack to much."""

import io
import json
import zipfile

import numpy as np
import openpyxl
import polars as pl

from tests.tabular import npz

ROWS = [
    {"size": at / 4, "kind": "ab"[at % 2], "day": f"2024-03-{at + 1:02}", "steps": [at / 2, 1.5]}
    for at in range(12)
]


def parquet(frame):
    file = io.BytesIO()
    frame.write_parquet(file)
    return file.getvalue()


def xlsx(rows, **far_cells):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        workbook.active.append(row)
    for place, value in far_cells.items():
        workbook.active[place] = value
    workbook.save(file)
    return file.getvalue()


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def sound_files():
    frame = pl.DataFrame(ROWS)
    plain = frame.drop("steps")
    return {
        "csv": plain.write_csv().encode(),
        "json": json.dumps(ROWS).encode(),
        "jsonl": frame.write_ndjson().encode(),
        "parquet": parquet(frame),
        "xlsx": xlsx([plain.columns, *plain.rows()]),
        "npz": npz(**{name: np.array(frame[name].to_list()) for name in frame.columns}),
    }


def npy_header(shape):
    file = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


def understated(archive):
    """A zip of one member, whose directory says that it unpacks to 200 bytes."""
    size_at = archive.rindex(b"PK\1\2") + 24
    return archive[:size_at] + (200).to_bytes(4, "little") + archive[size_at + 4 :]
