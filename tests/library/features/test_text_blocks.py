import numpy as np
import polars as pl
import pytest

from epochal.features import text
from epochal.features.text import Text
from epochal.tables.columns import Scalars


@pytest.mark.parametrize("vocabulary", [None, 50], ids=["bag", "indices"])
def test_text_is_fitted_and_encoded_alike_in_blocks_of_any_size(monkeypatch, vocabulary):
    random = np.random.default_rng(0)
    cells = [" ".join(f"w{at}x" for at in random.integers(30, size=row % 9)) for row in range(60)]
    column = Scalars("note", "text", text=pl.Series([None, *cells]))

    def fitted_and_encoded():
        encoder = Text.fit(column, np.arange(len(column)), vocabulary)
        encode = encoder.encode_indices if vocabulary else encoder.encode
        return encoder.known, encode({"note": column})

    whole = fitted_and_encoded()
    monkeypatch.setattr(text, "_BLOCK_BYTES", 20)

    np.testing.assert_equal(fitted_and_encoded(), whole)
