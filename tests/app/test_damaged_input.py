"""A damaged file or model is read or refused. It never raises anything but a `Problem`."""

import json
import os
import random

import pytest

from epochal.app.http.spooling import new_spool
from epochal.app.http.statuses import status_of
from epochal.app.readers.pool import read_to_store
from epochal.formats.brainjs import exporting, importing
from epochal.model.document import TrainedModel
from epochal.pipeline import predict_rows
from epochal.problems import Problem
from epochal.tables import ReadOptions, Table
from tests.files import sound_files, unzipped, zipped
from tests.service import ROOT
from tests.tabular import LIMITS

ROUNDS = int(os.getenv("FUZZ_ROUNDS", 60))
FROZEN = ROOT / "tests" / "frozen" / "0.1.0"
ODD_BYTES = [b"\0", b"\xff\xff\xff\xff", b'"', b"\n", b",", b"[", b"-1", b"1e999", b"9" * 25, b"<"]
ODD_VALUES = [None, True, -1, 0, 1, 7, 10**6, 2**63, 1e308, 0.5, "", "x", "\0", [], [[]], [0], {}]


def damage_bytes(data, chance):
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(data) + 1)
        end = start + chance.choice([0, 1, 1, 4, 50, len(data)])
        patch = chance.choice([*ODD_BYTES, b"", chance.randbytes(1), data[start:end] * 2])
        keeps_length = chance.random() < 0.5  # so that offsets still lead somewhere
        data = data[:start] + patch + data[start + len(patch) if keeps_length else end :]
    return data


def damage_file(data, chance):
    """An archive's checksums would catch nearly all damage, so it is mostly done inside."""
    if not data.startswith(b"PK") or chance.random() < 0.3:
        return damage_bytes(data, chance)
    members = unzipped(data)
    name = chance.choice([name for name in members if "theme" not in name and "Props" not in name])
    return zipped(members | {name: damage_bytes(members[name], chance)})


def places_in(value):
    keys = list(value) if isinstance(value, dict) else range(min(len(value), 3))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


def damage_document(text, chance):
    document = json.loads(text)
    parent, key = chance.choice(list(places_in(document)))
    if chance.random() < 0.2:
        del parent[key]
    else:
        parent[key] = chance.choice(ODD_VALUES)
    return json.dumps(document).encode()


def outcomes(attempt):
    """Whether each round's input was accepted."""
    for seed in range(ROUNDS):
        try:
            attempt(random.Random(seed))
        except Problem as problem:
            assert status_of(problem) in (413, 422), seed  # noqa: PT017
            yield False
        except Exception as error:
            error.add_note(f"with the seed {seed}")
            raise
        else:
            yield True


@pytest.mark.parametrize("format", ["csv", "json", "jsonl", "parquet", "xlsx", "npz"])
def test_a_damaged_file_is_read_or_refused(format):
    sound = sound_files()[format]

    def read(data):
        with new_spool() as spool:
            spool.write(data)
            summary, stored = read_to_store(spool, None, ReadOptions(), LIMITS)
        assert {len(each) for each in Table.from_bytes(stored).columns.values()} == {summary.rows}
        return summary

    assert read(sound).reading.format == format
    assert False in set(outcomes(lambda chance: read(damage_file(sound, chance))))


@pytest.mark.parametrize("name", ["table", "sequence", "image", "brainjs", "forecast"])
def test_a_damaged_model_is_refused_or_can_be_asked(name):
    sound = (FROZEN / f"{name}.model.json").read_bytes()
    rows = json.loads((FROZEN / "expected.json").read_text())[name]["inputs"]

    def load_and_ask(chance):
        model = TrainedModel.from_json(damage_document(sound, chance), LIMITS)
        model.describe()
        predict_rows(TrainedModel.from_json(model.to_json(), LIMITS), rows, LIMITS)

    assert set(outcomes(load_and_ask)) == {True, False}


def test_a_damaged_model_from_brainjs_is_refused_or_can_be_stored():
    ours = TrainedModel.from_json((FROZEN / "brainjs.model.json").read_bytes(), LIMITS)
    sound = exporting.write(ours)

    def load(chance):
        model = importing.read(json.loads(damage_document(sound, chance)), False, LIMITS)
        TrainedModel.from_json(model.to_json(), LIMITS).describe()

    assert set(outcomes(load)) == {True, False}
