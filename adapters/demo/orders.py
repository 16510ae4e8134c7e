"""The demo's first half: a shop's files, some tasks, and the scripted replies."""

import json
import re
from collections.abc import Callable

from ..providers.scripted import ScriptedModel, ScriptedRequest
from ..providers.scripted_streams import ScriptedReply

TASKS = "tasks.jsonl"
LEDGER = "ledger.txt"
_AMOUNTS = ("1.250", "2.400", "3.075", "4.900", "12.000", "87.500")
FILES = {
    "orders.csv": "Ada;1.250,00\nGrace;87,50\nEdsger;412,25\n",
    "total.py": (
        "amounts = [line.split(';')[1].strip() for line in open('orders.csv')]\n"
        "total = 0\n"
        "for text in amounts:\n"
        "    total += float(text)\n"
        "print(total)\n"
    ),
    TASKS: "".join(
        json.dumps(
            {
                "id": amount,
                "prompt": f"An order has the amount {amount}. What is that as a plain number?",
                "answer": int(amount.replace(".", "")),
            }
        )
        + "\n"
        for amount in _AMOUNTS
    ),
}

_LESSON = "They are written 1.250,00: drop the dots, then make the comma a dot."
_FIX = """\
edit('total.py', 'float(text)', "float(text.replace('.', '').replace(',', '.'))")
%run total.py"""
_BOOK = f"""\
print('booked', total, file=open('{LEDGER}', 'a'), flush=True)
import time; time.sleep(60)  # a slow upload"""


def last_output(request: ScriptedRequest) -> str:
    results = [message for message in request.json["messages"] if message["role"] == "tool"]
    return str(results[-1]["content"]).strip()


def cited_outputs(request: ScriptedRequest) -> list[int]:
    shown = request.json["messages"][-1]["content"]
    return [int(position) for position in re.findall(r"\[#(\d+)\] output of cell", shown)]


def _refinement(request: ScriptedRequest) -> str:
    edit = {
        "action": "create",
        "kind": "memory",
        "id": "amount_format",
        "title": "Amounts in orders.csv",
        "content": _LESSON,
        "reason": "float() failed on them.",
        "evidence": cited_outputs(request),
    }
    return json.dumps({"summary": "Remember how amounts are written", "edits": [edit]})


def scripted_model() -> ScriptedModel:
    steps: list[Callable[[ScriptedRequest], str | ScriptedReply]] = [
        lambda _: ScriptedReply(cells=["%run total.py"]),
        lambda _: ScriptedReply("The amounts have decimal commas.", [_FIX]),
        lambda request: f"Fixed. The orders total {last_output(request)}.",
        lambda _: ScriptedReply(cells=["!rm orders.csv\ndel total"]),
        lambda _: "I removed the old data.",
        lambda _: ScriptedReply(cells=[_BOOK]),
        lambda _: ScriptedReply("I'll check before I book anything twice.", [f"!cat {LEDGER}"]),
        lambda request: f"The ledger already has it: {last_output(request)}.",
    ]

    def agent(request: ScriptedRequest) -> str | ScriptedReply:
        """In a task, it takes the dot for a decimal point unless its prompt has the lesson."""
        prompt = request.body.decode()
        if task := re.search(r"has the amount (\d+\.\d+)", prompt):
            return f"Answer: {task[1].replace('.', '') if _LESSON in prompt else float(task[1])}"
        return steps.pop(0)(request)

    return ScriptedModel(agent, refine=[_refinement])
