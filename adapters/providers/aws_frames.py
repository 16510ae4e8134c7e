"""AWS's binary event stream. It is read here so that a Bedrock API key needs no AWS library.

A frame is its length, its headers' length, a CRC of those, the headers, a payload, and a CRC.
"""

import json
import struct
from collections.abc import Iterator, Mapping
from zlib import crc32

_PRELUDE = struct.Struct(">III")
_CRC_BYTES = 4
_MAX_HEADER_BYTES = 1 << 17
_STRING = 7
# The size of a header's value, by its type. Strings and byte arrays give their own.
_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class FrameReader:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> Iterator[str]:
        """The frames that `chunk` completes, each as the JSON of `{its type: its payload}`."""
        self._buffer += chunk
        while len(self._buffer) >= _PRELUDE.size:
            length, header_bytes, checksum = _PRELUDE.unpack_from(self._buffer)
            payload_at = _PRELUDE.size + header_bytes
            if checksum != crc32(self._buffer[:8]) or length < payload_at + _CRC_BYTES:
                raise ValueError("a frame's prelude is damaged")
            if header_bytes > _MAX_HEADER_BYTES:
                raise ValueError(f"a frame's headers are over {_MAX_HEADER_BYTES:,} bytes")
            if len(self._buffer) < length:
                return
            body = bytes(self._buffer[: length - _CRC_BYTES])
            if self._buffer[:length] != _checked(body):
                raise ValueError("a frame is damaged")
            del self._buffer[:length]
            headers = dict(_headers(body[_PRELUDE.size : payload_at]))
            if kind := headers.get(":event-type") or headers.get(":exception-type"):
                yield json.dumps({kind: json.loads(body[payload_at:] or b"{}")})
            elif ":error-message" in headers:
                error = {"code": headers.get(":error-code"), "message": headers[":error-message"]}
                yield json.dumps({"streamException": error})
            else:
                raise ValueError("a frame has no type")


def _headers(data: bytes) -> Iterator[tuple[str, str]]:
    while data:
        if len(data) < 2 + data[0]:
            raise ValueError("a frame's headers are cut short")
        name, kind, data = data[1 : 1 + data[0]], data[1 + data[0]], data[2 + data[0] :]
        size = _VALUE_BYTES.get(kind, 2 + int.from_bytes(data[:2]))
        if kind == _STRING:
            yield name.decode(), data[2:size].decode()
        data = data[size:]


def _checked(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(_CRC_BYTES)


def frame(kind: str, payload: Mapping[str, object]) -> bytes:
    message = "exception" if kind.endswith("Exception") else "event"
    named = {
        ":message-type": message,
        f":{message}-type": kind,
        ":content-type": "application/json",
    }
    headers = b"".join(
        bytes([len(name), *name.encode(), _STRING]) + len(value).to_bytes(2) + value.encode()
        for name, value in named.items()
    )
    body = headers + json.dumps(payload).encode()
    lengths = struct.pack(">II", _PRELUDE.size + len(body) + _CRC_BYTES, len(headers))
    return _checked(_checked(lengths) + body)
