"""What all facts share."""

from typing import ClassVar, Literal

import msgspec

# "file" is a change on disk that can't be put down to a person or to one cell.
Actor = Literal["user", "model", "cell", "refiner", "file", "import", "host"]


class Fact(msgspec.Struct, frozen=True, tag_field="type"):
    """Something that happened."""

    actor: ClassVar[Actor] = "host"

    def blobs(self) -> tuple[str, ...]:
        """The blobs that this fact names."""
        return ()


class Unreadable(Fact, frozen=True, tag="unreadable"):
    """Stands in for a body that is damaged, or of a type that this version doesn't know."""

    problem: str
    damaged: bool
    # A harness event with no body. An export leaves it so; in the store's own stream it is damage.
    omitted: bool = False


def tags_of(*fact_types: type[Fact]) -> tuple[str, ...]:
    return tuple(tag_of(fact_type) for fact_type in fact_types)


def tag_of(fact_type: type[Fact]) -> str:
    return str(fact_type.__struct_config__.tag)
