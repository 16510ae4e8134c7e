"""Keeps secrets out of everything that is recorded, shown or sent to a model.

One pass of RE2 finds where a known value or a token's shape may start, and only those places are
looked at closely. Threads may search while another adds a value.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from .events.model import ModelReplied
from .messages import Part, Thinking, ToolCall
from .secret_forms import LONGEST_NEEDED, could_be_a_key, forms_of
from .text import encodable
from .values import digest_of, map_strings

# adapters/kernel/inside/write_guard.py knows this form too.
_PLACEHOLDER = re.compile(r"\[redacted secret: [\w ./-]{1,120}\]", re.ASCII)
# How much of a form RE2 looks for, and by how much of it the form is then looked up.
_HEAD, _KEY = 12, 4
_LONGEST_START = 100

# Teaches a `Secrets` what is new in the files that it watches, and in these.
Lookout = Callable[[Sequence[str]], None]
S = TypeVar("S", bound=msgspec.Struct)


def placeholder(source: str) -> str:
    """It needs no escape in JSON or in a string of code."""
    return f"[redacted secret: {re.sub(r'[^A-Za-z0-9 ./-]', '_', source)[-120:]}]"


def placeholder_in(text: str) -> str | None:
    found = _PLACEHOLDER.search(text)
    return found[0] if found else None


class Shape(NamedTuple):
    """A kind of secret that is known by its looks."""

    source: str
    # What every one begins with, and a pattern in RE2's syntax for what follows.
    starts: tuple[bytes, ...]
    sign: bytes
    # The span of the secret, given where one of `starts` stands.
    span: Callable[[bytes, int], tuple[int, int] | None]
    # Matches all that follows the start, while more of the secret may be to come.
    unfinished: bytes = rb"[!-~]{0,4000}"


class _Found(NamedTuple):
    # Where the text begins that gave it away, which may be before the secret.
    at: int
    start: int
    end: int
    source: str


class _Index:
    def __init__(self, values: dict[str, str], shapes: tuple[Shape, ...]) -> None:
        import re2  # Commands that only read never get here.

        self.values, self.shapes = values, shapes
        texts: dict[str, str | None] = {
            form: source for value, source in reversed(values.items()) for form in forms_of(value)
        }
        # A placeholder stays as it is, even where the name in it holds a secret.
        texts |= {placeholder(source): None for source in values.values()}
        forms = {text.encode(): source for text, source in texts.items()}
        long = (form for form in forms if len(form) > LONGEST_NEEDED and b"\n" not in form)
        forms = {form[:LONGEST_NEEDED]: forms[form] for form in long if form.isascii()} | forms
        self.forms: dict[bytes, list[tuple[bytes, str | None]]] = {}
        for form in sorted(forms, key=len, reverse=True):
            self.forms.setdefault(form[:_KEY], []).append((form, forms[form]))
        self._starts = tuple(start for shape in shapes for start in shape.starts)
        self._cut_forms, self._cut_starts = _beginnings(self.forms), _beginnings(self._starts)
        heads = {text[:_HEAD].encode() for text in texts}
        # So that an event can be searched while it is encoded.
        heads |= {msgspec.json.encode(text[:_HEAD])[1:-1] for text in texts}
        signs = [*map(re2.escape, sorted(heads))]
        signs += [re2.escape(start) + shape.sign for shape in shapes for start in shape.starts]
        options = re2.Options()
        options.encoding, options.max_mem = re2.Options.Encoding.LATIN1, 1 << 28
        options.never_capture = True
        self._signs = re2.compile(b"|".join(signs), options) if signs else None

    def may_hold(self, data: bytes) -> bool:
        return bool(self._signs and self._signs.search(data))

    def find(self, data: bytes) -> Iterator[_Found]:
        at = 0
        while self._signs and (sign := self._signs.search(data, at)):
            at = sign.start()
            known = self.forms.get(data[at : at + _KEY], ())
            form, source = next((one for one in known if data.startswith(one[0], at)), (b"", None))
            found = [_Found(at, at, at + len(form), source)] if source else []
            found += [
                _Found(at, *span, shape.source)
                for shape in self.shapes
                if data.startswith(shape.starts, at) and (span := shape.span(data, at))
            ]
            if found:
                best = max(found, key=lambda one: one.end)
                # A value's own source says more than the name of its shape.
                named = self.values.get(data[best.start : best.end].decode(errors="replace"))
                yield best._replace(source=named) if named else best
                at = best.end
            else:
                at += len(form) or 1

    def places_to_try(self, data: bytes) -> list[int]:
        """Where `may_go_on` can hold: near the end, or at the whole beginning of some secret."""
        near_end = max(0, len(data) - _LONGEST_START)
        earlier: set[int] = set()
        for beginning in (*self.forms, *self._starts) if near_end else ():
            at = -1
            while 0 <= (at := data.find(beginning, at + 1)) < near_end:
                earlier.add(at)
        return [*sorted(earlier), *range(near_end, len(data))]

    def may_go_on(self, data: bytes, at: int) -> bool:
        """Whether a secret may start at `at` and end after `data` does."""
        if (key := data[at : at + _KEY]) in self._cut_forms:
            return True
        if key in self.forms and any(form.startswith(data[at:]) for form, _ in self.forms[key]):
            return True
        if data[at : at + _LONGEST_START] in self._cut_starts:
            # Or the last letter of most words would wait.
            return at < 2 or not data[at - 2 : at + 1].isalnum()
        return data.startswith(self._starts, at) and any(
            re.compile(shape.unfinished, re.DOTALL).fullmatch(data, at + len(start))
            for shape in self.shapes
            for start in shape.starts
            if data.startswith(start, at)
        )


def _beginnings(texts: Iterable[bytes]) -> set[bytes]:
    return {text[:size] for text in texts for size in range(1, len(text))}


class Secrets:
    """The secrets that this process knows. None is forgotten, as a variable may still hold it."""

    def __init__(self, keys: Iterable[str] = (), shapes: Iterable[Shape] = ()) -> None:
        # Each value with its source.
        self._values: dict[str, str] = {}
        self._own: frozenset[str] = frozenset()
        self._shapes = tuple(shapes)
        self._lookouts: list[Lookout] = []
        self._built: _Index | None = None
        for key in keys:
            self.add(key)

    def add(self, value: str, source: str = "provider key", *, certain: bool = False) -> None:
        """A key of refold's own, which no cell may have.

        Unless it is `certain`, a value that looks like a blank to fill in is passed over.
        """
        value = encodable(value.strip())
        if len(value) >= _KEY and (certain or could_be_a_key(value)):
            self._own |= {value}
            self.learn({value: source})

    def learn(self, values: dict[str, str], shapes: Iterable[Shape] = ()) -> None:
        """The user's secrets, which cells may use. The first source that is given for one stays."""
        for value, source in values.items():
            self._values.setdefault(encodable(value), source)
        for shape in shapes:
            if all(shape[:3] != known[:3] for known in self._shapes):
                self._shapes += (shape,)

    def update(self, other: "Secrets") -> None:
        self._own |= other._own  # noqa: SLF001
        self.learn(other._values, other._shapes)  # noqa: SLF001

    def watch(self, lookout: Lookout) -> None:
        self._lookouts.append(lookout)
        lookout(())

    def refresh(self, paths: Sequence[str] = ()) -> None:
        """Look at the watched files again, and at any env or key file among `paths`."""
        for lookout in self._lookouts:
            lookout(paths)

    @property
    def _index(self) -> _Index:
        built, shapes = self._built, self._shapes
        if built is None or len(built.values) != len(self._values) or built.shapes is not shapes:
            built = self._built = _Index(self._values.copy(), shapes)
        return built

    def fingerprint(self) -> str:
        """It changes when anything more would be found."""
        signs = [(shape.starts, shape.sign) for shape in self._shapes]
        return digest_of([sorted(self._values.copy()), sorted(signs)])

    def has_own_key(self, text: str) -> bool:
        return any(value in text for value in self._own)

    def source_in(self, data: str | bytes) -> str | None:
        """Where the first secret in `data` is from."""
        data = encodable(data).encode() if isinstance(data, str) else data
        found = next(self._index.find(data), None)
        return found.source if found else None

    def may_be_in(self, texts: Iterable[bytes]) -> bool:
        """False if none holds a secret. For many small texts, it is faster than asking of each."""
        return any(self._index.find(b"\n".join(texts)))

    def excerpts(self, data: bytes) -> Iterator[bytes]:
        """For each secret in `data`, bytes of `data` that give it away."""
        return (data[one.at : one.end][:LONGEST_NEEDED] for one in self._index.find(data))

    def redact(self, text: str) -> str:
        data = text.encode(errors="surrogatepass")
        if (clean := self.redact_bytes(data)) is data:
            return text
        # So that a large text's next copy can take this one's memory.
        del data
        return clean.decode(errors="surrogatepass")

    def redact_bytes(self, data: bytes) -> bytes:
        pieces: list[bytes | memoryview] = []
        view, at = memoryview(data), 0
        for found in self._index.find(data):
            pieces += [view[at : found.start], placeholder(found.source).encode()]
            at = found.end
        return b"".join([*pieces, view[at:]]) if pieces else data

    def redact_so_far(self, text: str) -> tuple[str, str]:
        """Of a text that is still arriving: what is safe to show, and the end that must wait."""
        index, data = self._index, text.encode(errors="surrogatepass")
        cut = next((at for at in index.places_to_try(data) if index.may_go_on(data, at)), len(data))
        # The end of a whole secret can look like the start of another.
        cut = next((one.at for one in index.find(data) if one.at < cut < one.end), cut)
        safe, waiting = self.redact_bytes(data[:cut]), data[cut:]
        return safe.decode(errors="surrogatepass"), waiting.decode(errors="surrogatepass")

    def recordable(self, value: S) -> S:
        """`value` with no secret and no lone surrogate in any of its strings."""
        if isinstance(value, ModelReplied):
            value = replace(value, parts=tuple(map(self._redacted_part, value.parts)))
        with suppress(UnicodeEncodeError):
            if not self._index.may_hold(msgspec.json.encode(value)):
                return value
        data = map_strings(msgspec.to_builtins(value), lambda text: self.redact(encodable(text)))
        return msgspec.convert(data, type(value))

    def _redacted_part(self, part: Part) -> Part:
        if isinstance(part, Thinking) and self.source_in(part.text):
            # A provider refuses thinking that no longer fits its signature.
            return replace(part, text=self.redact(part.text), signature="")
        if isinstance(part, ToolCall):
            # A JSON escape can hide a secret until the arguments are read.
            with suppress(ValueError, RecursionError):
                read = json.loads(part.arguments, strict=False)
                if (redacted := map_strings(read, self.redact)) != read:
                    return replace(part, arguments=json.dumps(redacted))
        return part
