"""An entry's file, against the safetensors library; and the cache that holds entries."""

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from skimrank_engine.base.lru import Lru
from skimrank_engine.store.entry import Entry

DTYPES = st.sampled_from([torch.float32, torch.bfloat16, torch.float16, torch.int8])


def named(entry):
    return {"values": entry.values, "scales": entry.scales, "detail": torch.from_numpy(entry.detail)}


def made(dtype, tokens):
    values = (torch.randn(3, tokens, 5) * 50).to(dtype)
    return Entry("key", "source", values, torch.randn(3, tokens), torch.randn(tokens).numpy())


@given(DTYPES, st.integers(1, 9))
def test_the_library_reads_our_files_and_we_read_its(dtype, tokens):
    entry = made(dtype, tokens)
    torch.testing.assert_close(safetensors.torch.load(b"".join(entry.file_parts())), named(entry), rtol=0, atol=0)
    again = Entry.from_bytes("key", "source", safetensors.torch.save(named(entry)))
    torch.testing.assert_close(named(again), named(entry), rtol=0, atol=0)


def test_no_damage_to_a_header_does_more_than_raise_or_give_tensors_of_the_file_s_size():
    header, *tensors = map(bytes, made(torch.int8, 2).file_parts())
    for position in range(len(header)):
        for byte in b'9-"e\xff':
            data = header[:position] + bytes([byte]) + header[position + 1 :] + b"".join(tensors)
            try:
                entry = Entry.from_bytes("key", "source", data)
            except ValueError:
                continue
            assert entry.values.nbytes < len(data)


@pytest.mark.parametrize(("floor", "kept"), [(0, "bcd"), (4, "ycd")])
def test_spare_values_go_first_down_to_their_floor(floor, kept):
    cache = Lru(9, spare_floor=floor)
    evicted = [value for key in "axybcd" for value in cache.put(key, key, 3, spare=key in "xy")]
    assert (set(cache.get("axybcd")), set(evicted), cache.used) == (set(kept), set("axybcd") - set(kept), 9)
