"""Asks a question of a 20 MB log, which is a variable in the kernel and never enters the prompt."""

import random

from stage import last_message, stage

from refold import ScriptedReply

COUNT = """\
import collections, re
print(*collections.Counter(re.findall(r"user=(\\w+) status=500", context)).most_common(1)[0])"""

with stage([ScriptedReply(cells=[COUNT]), last_message]) as (store, work, model):
    chance = random.Random(1)
    with (work / "server.log").open("w") as log:
        for line in range(400_000):
            status = chance.choice([200] * 49 + [500])
            print(
                f"{line:08} GET /orders/items user=u{chance.randrange(99)} status={status}",
                file=log,
            )

    question = "Which user got status 500 most often, and how often?"
    result = store.run(question, model=model, cwd=work, context=[work / "server.log"])

    first, *_ = store.events(result.session, types=["model.requested"])
    print(f"{result.answer} (the first request was {len(store.request(first.position)):,} bytes)")
