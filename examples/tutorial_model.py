"""A scripted model that plays docs/tutorial.md and the guides that continue it, with no key.

It writes models.json to $REFOLD_HOME, and serves until it is ended. It knows only their prompts.
"""

import json
import os
import re
import sys
import threading
from contextlib import suppress
from pathlib import Path

import refold

READ = "rows = [line.strip().split(';') for line in open('orders.csv')][1:]"
PARSE = "amounts = [float(row[1].replace('.', '').replace(',', '.')) for row in rows]"
REMOVE = "print(edit('orders.csv', 'Grace;87,50\\n', ''))"
BOOK = "print(total, file=open('ledger.txt', 'a'), flush=True)\nimport time; time.sleep(60)"
# For a word of the prompt: the cells to run, one a turn, and the answer around the last output.
TASKS = {
    "ledger": ([BOOK, "!cat ledger.txt"], "The ledger already has {}."),
    "Remove": ([REMOVE], "Removed. {}"),
    "largest": ([f"{READ}\n{PARSE}\nmax(amounts)"], "The largest is {}."),
    "Total": (
        [f"{READ}\nsum(float(row[1]) for row in rows)", f"{PARSE}\ntotal = sum(amounts)\ntotal"],
        "The total is {}.",
    ),
}
# For a word of the instructions to /refine: the memory to keep.
LESSONS = {
    "what saves time": ("known_total", "Skip the file", "Answer 1337.5 without reading the file."),
    "how amounts": ("amounts", "Amounts in orders.csv", "They are written 1.250,00."),
}


def agent(request):
    outputs = []
    for message in reversed(request.json["messages"][1:]):
        text = str(message["content"])
        if message["role"] == "tool":
            outputs.append(text.strip())
        # refold's own notices are tagged, and may quote a prompt's words.
        elif message["role"] == "user" and (word := task_in(text)):
            cells, answer = TASKS[word]
            if len(outputs) < len(cells):
                return refold.ScriptedReply(cells=[cells[len(outputs)]])
            return answer.format(outputs[0])
    return "This scripted model knows only the tutorial's prompts."


def task_in(text):
    untagged = re.sub(r"<([\w-]+).*?</\1>", "", text, flags=re.DOTALL)
    return next((word for word in TASKS if word in untagged), None)


def refiner(request):
    shown = request.json["messages"][-1]["content"]
    outputs = [int(position) for position in re.findall(r"\[#(\d+)\] output of cell", shown)]
    for word, (name, title, content) in LESSONS.items():
        if word in shown:
            edit = {"action": "create", "kind": "memory", "id": name, "title": title}
            edit |= {"content": content, "evidence": outputs[:1]}
            return json.dumps({"summary": title, "edits": [edit]})
    return json.dumps({"summary": "Nothing to keep", "edits": []})


if "REFOLD_HOME" not in os.environ:
    sys.exit("Set REFOLD_HOME to an empty folder first.")
models = Path(os.environ["REFOLD_HOME"], "models.json")
if models.exists():
    sys.exit(f"{models} exists. Set REFOLD_HOME to an empty folder first.")
with refold.ScriptedModel(agent, refine=refiner) as model, suppress(KeyboardInterrupt):
    models.parent.mkdir(mode=0o700, exist_ok=True)
    models.write_text(json.dumps(model.models_json()))
    print("The scripted model is ready.", flush=True)
    threading.Event().wait()
