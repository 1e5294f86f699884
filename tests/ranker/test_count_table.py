from hashlib import blake2b

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalgen.features.counts import CountTable, CountTables
from evalgen.features.hashes import CategoryHash

KEYS = st.lists(st.integers(0, 2**64 - 1) | st.integers(0, 9))


@given(KEYS, KEYS)
def test_a_key_finds_its_own_row_or_else_the_last(held, others):
    held = sorted(set(held))
    table = CountTable(np.ones((1, 1)), np.array(held, np.uint64), np.zeros(len(held) + 1))
    expected = [held.index(key) if key in held else len(held) for key in held + others]
    assert table.rows_of(np.array(held + others, np.uint64)).tolist() == expected


@pytest.mark.parametrize("kept", [0, 200])
def test_a_cut_file_is_refused_as_other_damaged_models_are(kept):
    tables = CountTables(click_counts=CountTable(np.ones((1, 1)), np.arange(3), np.zeros(4)))
    with pytest.raises(ValueError, match="damaged"):
        CountTables.from_bytes(tables.to_bytes()[:kept])


def test_a_hash_depends_on_the_name_and_the_value_alone():
    """Stored tables would be lost if it changed."""
    digests = (
        blake2b(text, digest_size=8).digest() for text in (b"brand\0a", b"brand\0", b"brand")
    )
    hashes = CategoryHash(name="brand").encode(["a", "", None])
    assert hashes[:, 0].tolist() == [int.from_bytes(digest, "little") for digest in digests]
