"""The names of streams and events. Both survive a move to another store; positions don't."""

STORE_STREAM = "store"


def harness_stream(store: str) -> str:
    return f"{store}/harness"


def session_stream(store: str, session: str) -> str:
    return f"{store}/session/{session}"


def inbox_stream(store: str, session: str) -> str:
    return f"{store}/inbox/{session}"


def duty_stream(store: str, session: str) -> str:
    return f"{store}/duty/{session}"


def experiment_stream(store: str, experiment: str) -> str:
    return f"{store}/experiment/{experiment}"


def store_of(stream: str) -> str:
    """The id of the store that wrote the stream. In any other store it is read-only."""
    return stream.partition("/")[0]


def session_of(stream: str) -> str | None:
    return stream.partition("/session/")[2] or None


def receiver_of(stream: str) -> str | None:
    return stream.partition("/inbox/")[2] or None


def experiment_of(stream: str) -> str | None:
    return stream.partition("/experiment/")[2] or None


def event_id(stream: str, version: int) -> str:
    return f"{stream}@{version}"


def split_event_id(event: str) -> tuple[str, int]:
    stream, _, version = event.rpartition("@")
    return stream, int(version)
