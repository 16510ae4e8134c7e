"""Any namespace comes back in a new kernel as the same graph, less the names that hold a handle."""

import asyncio
from contextlib import AsyncExitStack

from hypothesis import given, settings
from hypothesis import strategies as st

from support.kernels import kernels

# Prints variables with each mutable object numbered, so that a split or merged alias shows.
GRAPH = """
def graph(variables):
    numbers = {}
    def walk(value):
        if callable(value):
            return "returns", walk(value())
        if isinstance(value, tuple):
            return tuple(map(walk, value))
        if not isinstance(value, (list, dict, set, bytearray)) and not hasattr(value, "held"):
            return ascii(value)
        if id(value) in numbers:
            return "same as", numbers[id(value)]
        numbers[id(value)] = len(numbers)
        if isinstance(value, (set, bytearray)):
            return type(value).__name__, sorted(map(ascii, value))
        parts = value.items() if isinstance(value, dict) else getattr(value, "held", value)
        return type(value).__name__, [walk(part) for part in parts]
    print([(name, walk(value)) for name, value in variables.items()])
"""
PRELUDE = """
import socket, threading
from math import inf, nan
class Box:
    def __init__(self, held): self.held = held
def closing(value): return lambda: value
"""
HANDLES = ("open('graph.py')", "socket.socket()", "(n for n in 'ab')", "threading.Lock()")
HOLDERS = ("[{}, {}]", "({}, {})", "{{1: {}, 'k': {}}}", "Box([{}, {}])", "closing(({}, {}))")
atoms = st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.binary(max_size=5)
plain = atoms | st.floats() | st.sets(atoms, max_size=3) | st.binary(max_size=3).map(bytearray)


@st.composite
def programs(draw):
    """Code, and whether each name that it binds holds something that can't be saved."""
    lines, spoilt = [], {}

    def expression(depth):
        kind = draw(
            st.sampled_from(["holder"] * depth * 2 + ["name"] * 4 + ["plain"] * 3 + ["handle"])
        )
        if kind == "name" and spoilt:
            name = draw(st.sampled_from(sorted(spoilt)))
            return name, spoilt[name]
        if kind == "holder":
            (left, bad_left), (right, bad_right) = expression(depth - 1), expression(depth - 1)
            return draw(st.sampled_from(HOLDERS)).format(left, right), bad_left or bad_right
        if kind == "handle":
            return draw(st.sampled_from(HANDLES)), True
        return ascii(draw(plain)), False

    for number in range(draw(st.integers(3, 12))):
        name, (code, bad) = f"v{number}", expression(2)
        lines.append(f"{name} = {code}")
        if code.startswith("[") and draw(st.booleans()):
            lines.append(f"{name}.append({name})")
        spoilt[name] = bad
    if draw(st.booleans()):
        lines.append("large_enough_for_a_fork = bytes(range(256)) * 4_000")
    return "\n".join(lines), spoilt


def test_a_generated_namespace_survives(store, work):
    (work / "graph.py").write_text(GRAPH)

    async def round_trip(code, spoilt):
        sound = [name for name in spoilt if not spoilt[name]]
        show = f"__import__('graph').graph({{name: globals()[name] for name in {sound}}})"
        first, second = await asyncio.gather(new().start(), new().start())
        before = await first.run(f"{PRELUDE}\n{code}\n{show}")
        snapshot = await first.snapshot()
        restored = await second.kernel.restore(snapshot, "")

        assert (restored.error, restored.lost) == (None, {})
        assert set(snapshot.unsaved) == {name for name in spoilt if spoilt[name]}
        assert await second.run(show) == before
        await asyncio.gather(first.kernel.close(), second.kernel.close())

    @settings(max_examples=20)
    @given(programs())
    def check(program):
        runner.run(round_trip(*program))

    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        _, new = runner.run(stack.enter_async_context(kernels(store, work)))
        try:
            check()
        finally:
            runner.run(stack.aclose())
