"""From the JSON array of offered nodes to the table's rows, without making a string for each.

With thousands of nodes, building and hashing those strings costs more than the decision does.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import overload

import msgspec
import numpy as np
from numpy.typing import NDArray

from extender.framework.arrays import Ints

_WORD = 8
# Longer names than this, which no cloud gives its nodes, are looked up as strings.
_MAX_WIDTH = 128
_SLOT_BITS = 18
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)

Words = NDArray[np.uint64]


class NodeNames(Sequence[str]):
    """A JSON array of strings as Go writes it: no spaces, and here no escapes either."""

    def __init__(self, document: bytes, starts: Ints, lengths: Ints) -> None:
        self.document, self.starts, self.lengths = document, starts, lengths

    @staticmethod
    def of(document: bytes) -> "NodeNames | None":
        """`document` is valid JSON. None when it has any other form."""
        plain = document.isascii() and b"\\" not in document
        if not (plain and document.startswith(b'["') and document.endswith(b'"]')):
            return None
        quotes = (np.frombuffer(document, np.uint8) == ord('"')).nonzero()[0]
        starts, ends = quotes[0::2] + 1, quotes[1::2]
        if np.count_nonzero(starts[1:] - ends[:-1] != len(b'","')):
            return None
        return NodeNames(document, starts, ends - starts)

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[str]:
        return iter(self._strings)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and f'"{name}"'.encode() in self.document

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        return self._strings[index]

    def at(self, positions: Ints) -> list[str]:
        spans = zip(self.starts[positions].tolist(), self.lengths[positions].tolist(), strict=True)
        return [self.document[start : start + length].decode() for start, length in spans]

    @cached_property
    def _strings(self) -> list[str]:
        return msgspec.json.decode(self.document, type=list[str])


class NameIndex:
    """A hash table that is probed for all names at once. Every hit is checked byte for byte."""

    def __init__(self, names: Sequence[str], rows: Ints) -> None:
        encoded = [name.encode() for name in names]
        width = min(max(map(len, encoded), default=0) // _WORD * _WORD + _WORD, _MAX_WIDTH)
        # By length. A name keeps its closing quote, so that no name is the start of another.
        masks = ((np.arange(width) <= np.arange(width + 1)[:, None]) * 255).astype(np.uint8)
        masks[width] = 0
        self._masks = list(masks.view(np.uint64).T.copy())
        padded = [name + b'"' if len(name) < width else b"\xff" for name in encoded]
        words = np.array([b"\xff", *padded], f"S{width}").view(np.uint64)
        self._words = list(words.reshape(len(names) + 1, -1).T.copy())
        self._rows = np.concatenate([[-1], rows])
        self._slots = np.zeros(1 << _SLOT_BITS, np.min_scalar_type(len(names)))
        self._slots[_slots(self._words)] = np.arange(len(names) + 1)

    def rows(self, names: NodeNames) -> Ints:
        """-1 for a name that is unknown, or that lost its slot to another: look those up singly."""
        document = names.document + bytes(_MAX_WIDTH)
        width = _WORD * len(self._masks)
        at_each_byte = np.ndarray(len(names.document), f"V{width}", document, 0, (1,))
        padded = at_each_byte[names.starts].view(np.uint64).reshape(len(names), -1)
        words = [
            column & masks.take(names.lengths, mode="clip")
            for column, masks in zip(padded.T, self._masks, strict=True)
        ]
        entries = self._slots.take(_slots(words)).astype(np.int64)
        for given, known in zip(words, self._words, strict=True):
            entries[given != known.take(entries)] = 0
        rows: Ints = self._rows.take(entries)
        return rows


def _slots(words: Sequence[Words]) -> Ints:
    mixed = np.zeros_like(words[0])
    for word in words:
        mixed ^= word
        mixed ^= mixed >> np.uint64(32)
        mixed *= _GOLDEN
    return (mixed >> np.uint64(64 - _SLOT_BITS)).view(np.int64)
