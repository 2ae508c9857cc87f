import numpy as np

from epochal.features import fingerprints
from epochal.features.fingerprints import LearntRows, hash_rows
from tests.tabular import read


def hashes(data):
    return hash_rows(read(data).columns.values())


def learnt(data):
    return LearntRows.of(hashes(data), np.arange(len(data)))


def test_a_row_hashes_the_same_in_every_format_and_release():
    rows = [{"n": 0.1, "c": "Red", "d": "2024-01-02"}, {"n": None, "c": "blue", "d": "2024-03-04"}]
    text = "d,c,n\n2024-01-02,red,0.10000000001\n2024-03-04,BLUE,\n"

    assert (
        hashes(rows).tolist()
        == hashes(text).tolist()
        == [16395504588787012880, 1491635473682188613]
    )


def test_arrays_sequences_and_keys_hash_by_their_content_alone():
    first = {"a": [1, 2], "s": [1, 2, 3], "k": {"p": 1}}
    changes = [{"a": [2, 1]}, {"s": [3, 2, 1]}, {"s": [1, 2, 3, 0]}, {"k": {"q": 1}}]
    rows = [first, *(first | change for change in changes)]

    assert len(set(hashes(rows))) == len(rows)
    assert hashes(rows[::-1]).tolist() == hashes(rows).tolist()[::-1]


def test_rows_that_coincide_by_chance_are_no_overlap():
    def dice(seed):
        throws = np.random.default_rng(seed).integers(30, size=(500, 2)).tolist()
        return [{"a": a, "b": b} for a, b in throws]

    assert learnt(dice(0)).overlap(hashes(dice(1))) == 0
    assert learnt(dice(0)).overlap(hashes(dice(0)[::-1])) == 1


def test_a_sample_of_many_rows_still_shows_the_overlap(monkeypatch):
    monkeypatch.setattr(fingerprints, "MOST_KEPT", 200)
    rows = [{"x": at} for at in range(3000)]
    record = learnt(rows[:2000])

    assert record.overlap(hashes(rows[2000:])) == 0
    assert 0.4 < record.overlap(hashes(rows[1000:])) < 0.6
