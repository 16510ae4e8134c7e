import asyncio
from contextlib import aclosing

from refold.adapters.daemon.client import Client, Delta
from support.scripts import cells, outputs


async def next_run(feed):
    seen = []
    async for item in feed:
        seen.append(item)
        if not isinstance(item, Delta) and item.type == "run.finished":
            break
    return seen


def test_a_client_creates_steers_interrupts_and_follows_a_session(script, store, home, warnings):
    script(
        "Hello there.", cells("x = 7\nimport time; time.sleep(100)"), cells("print(x)"), "Seven."
    )

    async def drive():
        client = Client(home, warnings.append)
        session = await client.create(name="live")
        async with aclosing(client.follow(session)) as feed:
            await client.send(session, "Hi")
            seen = await next_run(feed)
            streamed = "".join(item.text for item in seen if isinstance(item, Delta))
            assert "Hello there.".startswith(streamed)

            await client.send(session, "Work")
            async for item in feed:
                seen.append(item)
                if getattr(item, "type", "") == "cell.started":
                    break
            worker = store.sessions()[0].pid
            await asyncio.sleep(0.5)
            await client.interrupt(session)
            seen += await next_run(feed)
            assert seen[-1].data["status"] == "interrupted"

            await client.send(session, "/name renamed")
            seen += await next_run(feed)
            await client.send(session, "Print it")
            seen += await next_run(feed)
        assert (store.sessions()[0].pid, store.sessions()[0].name) == (worker, "renamed")
        assert (await client.stop(session)).pid is None
        return [item.position for item in seen if not isinstance(item, Delta)]

    positions = asyncio.run(drive())

    assert positions == list(range(2, positions[-1] + 1))
    assert outputs(store)[-1] == "7"
    assert store.verify().ok
