"""Tasks, and a scripted model whose answers depend on the memories that it is shown."""

import json
import re


def write_tasks(path, *tasks):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(task) + "\n" for task in tasks))
    return path


def conversions(count):
    return [
        {"id": f"t{n}", "prompt": f"Convert {n} crates.", "answer": n * 12}
        for n in range(1, count + 1)
    ]


def crates_in(request):
    return int(re.search(r"Convert (\d+) crates", request.body.decode())[1])


def converter(request):
    """Goes by the largest crate that it is told of, and guesses 10."""
    sizes = re.findall(r"A crate holds (\d+)", request.body.decode())
    return f"That is {crates_in(request) * max(map(int, sizes), default=10)} cans."


def remember(store, id, content, **where):
    return store.set_entry("memory", id, title=id, content=content, **where).id
