import numpy as np

from tests.tabular import plan


def test_encoding_in_blocks_gives_what_encoding_at_once_does(monkeypatch):
    data = [
        {"size": None if at % 9 == 0 else at % 13, "kind": "abc"[at % 3], "list": [at % 5, 1]}
        | {"output": at % 7 / 3}
        for at in range(100)
    ]
    planned = plan(data, training={"epochs": 1})
    at_once = planned.rows.training.inputs(planned.preprocessing).inputs["input"]

    monkeypatch.setattr("epochal.features.preprocessing._BLOCK_BYTES", 7 * 4 * at_once.shape[1])
    in_blocks = planned.rows.training.inputs(planned.preprocessing).inputs["input"]

    np.testing.assert_array_equal(in_blocks, at_once, strict=True)
