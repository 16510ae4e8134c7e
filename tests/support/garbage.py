"""Strategies that spoil valid input, and how many examples a fuzz test tries.

No text here names a host, a command or a path outside a test's own folder.
"""

import copy
import json
import os
import re
import struct
from zlib import crc32

from hypothesis import settings
from hypothesis import strategies as st

SCALE = int(os.environ.get("REFOLD_FUZZ", "1"))

TEXTS = (
    *("", " ", "\n", "\0", "a\0b", "\ud800", "\udcff", "\ufeff", "\u2028", "\x1b[2J", "é😀", "İß"),
    *("-1", "0", "²", "٣", "1e999", "nan", "9" * 5_000, "x" * 70_000, "a " * 300, "a/b", "@", "#"),
    *(" !!bool ", " !!timestamp ", "\\UFFFFFFFF", "1:" * 400 + "1.0", "61", "3d", "00"),
    *("{", "(" * 3_000, "{0}%s$x", "'\"\\", "</script>", "0001-01-01T00:00:00+23:59", "2025-01-01"),
)
NUMBERS = (0, -1, 1, 0.5, -0.0, 1e-320, 2**31, 2**63, -(2**63) - 1, 10**30, 10**400, 1e308)
NOT_FINITE = (float("nan"), float("inf"), float("-inf"))
# Around each limit of ours, Python's recursion limit, and the C stack's.
DEPTHS = (15, 17, 33, 63, 65, 300, 480, 900, 980, 20_000)


class Written:
    """JSON that `json.dumps` could not write."""

    def __init__(self, text):
        self.text = text


def nested(depth, opening="[", closing="]"):
    return f"{opening * depth}1{closing * depth}"


_KINDS = (
    TEXTS,
    (*NUMBERS, *NOT_FINITE, Written("1e999"), Written("9" * 5_000)),
    (None, True, False, [], {}, [None], [[]], [{}], ["a"], {"a": None}, {"\ud800": "\0"}),
    [Written(nested(depth, *ends)) for depth in DEPTHS for ends in ("[]", ('{"a":', "}"))],
)
_MARKS = (*"{}[]\",:\\'*&!|>-=\t\r", "/* ", "// \n", "\\u", "\\ud800", "--", "---\n", "```", "NaN")

# Left to itself, Hypothesis favours a sample's first places, and these runs are short.
_chances = st.randoms(use_true_random=True)


def examples(count):
    return settings(max_examples=count * SCALE)


def written(value):
    """As JSON."""
    pieces = []

    def stand_in(piece):
        pieces.append(piece.text)
        return f"<written {len(pieces) - 1}>"

    text = json.dumps(value, default=stand_in, separators=(",", ":"))
    return re.sub(r'"<written (\d+)>"', lambda found: pieces[int(found[1])], text)


def _places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from _places(node[key])


def spoil_value(chance, sample):
    """A copy in which a few parts are garbage, gone, doubled, or taken from elsewhere in it."""
    spoilt = copy.deepcopy(sample)
    for _ in range(chance.choice((1, 1, 2, 3))):
        if not (places := list(_places(spoilt))):
            break
        (holder, key), (other, other_key) = chance.choice(places), chance.choice(places)
        odd = copy.deepcopy(chance.choice(chance.choice(_KINDS)))
        match chance.choice(("replace", "replace", "retext", "remove", "add", "borrow")):
            case "remove":
                del holder[key]
            case "add" if isinstance(holder, list):
                holder.insert(key, copy.deepcopy(holder[key]))
            case "add":
                holder[chance.choice(TEXTS)] = odd
            case "borrow":
                holder[key] = copy.deepcopy(other[other_key])
            case "retext" if isinstance(holder[key], str):
                holder[key] = chance.choice(TEXTS)
            case "retext" if isinstance(holder[key], int | float):
                holder[key] = chance.choice(NUMBERS)
            case _:
                holder[key] = odd
    return spoilt


def spoil_text(chance, text):
    for _ in range(chance.choice((1, 1, 2, 3))):
        start = chance.randint(0, len(text))
        end = start + chance.choice((0, 0, 1, 3, 20))
        mark, run = chance.choice(_MARKS), text[start:end] * chance.choice((2, 2_000))
        middle = chance.choice(("", mark, mark * 2_000, run, chance.choice(TEXTS), None))
        text = text[:start] if middle is None else text[:start] + middle + text[end:]
    return text


def spoil_bytes(chance, data):
    at = chance.randint(0, len(data))
    middle = chance.choice((b"", b"\0" * 4, b"\xff" * 4, chance.randbytes(1)))
    return chance.choice((data[:at], *[data[:at] + middle + data[at + (len(middle) or 1) :]] * 3))


def spoil_json(chance, sample, write=written):
    if chance.random() < 0.8:
        return write(spoil_value(chance, sample))
    return spoil_text(chance, write(sample))


def spoil_file(chance, sample, write=written):
    data = as_bytes(spoil_json(chance, sample, write))
    return spoil_bytes(chance, data) if chance.random() < 0.1 else data


def as_bytes(text):
    return text.encode(errors="surrogatepass")


def checksummed(headers, payload):
    """An AWS frame, whatever it holds."""
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    body = lengths + crc32(lengths).to_bytes(4) + headers + payload
    return body + crc32(body).to_bytes(4)


def as_lines(values):
    return "".join(f"{written(value)}\n" for value in values)


def spoilt(spoil, samples, *more):
    """A strategy: one of the samples, after one of the `spoil_` functions."""

    @st.composite
    def strategy(draw):
        chance = draw(_chances)
        return spoil(chance, chance.choice(samples), *more)

    return strategy()
