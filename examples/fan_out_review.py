"""Reviews three files at once, each by a subagent that gets its file as `context`."""

from stage import last_message, stage

from refold import ScriptedReply

FILES = {
    "load.py": "def load(text):\n    return eval(text)\n",
    "mean.py": "def mean(values):\n    return sum(values) / len(values)\n",
    "save.py": "def save(db, row):\n    try:\n        db.add(row)\n    except:\n        pass\n",
}
FAN_OUT = """\
import os
names = {os.path.basename(path): text for path, text in context.items()}
kids = [await rlm("Review `context`.", name=name, context=text) for name, text in names.items()]
for kid in kids:
    print(f"{kid.name}: {await kid.result()}")"""
REVIEW = "print([word for word in ('eval(', 'except:') if word in context] or 'nothing found')"


def script(request):
    if request.json["messages"][-1]["role"] == "tool":
        return last_message(request)
    return ScriptedReply(cells=[REVIEW if "`context`." in last_message(request) else FAN_OUT])


with stage(script) as (store, work, model):
    for name, text in FILES.items():
        (work / name).write_text(text)

    task = "Have one subagent review each file of the context, and report what they find."
    result = store.run(task, model=model, cwd=work, context=[work])

    print(result.answer)
    for child in (session for session in store.sessions() if session.parent == result.session):
        print(f"{child.name} is {child.status}, after {child.tokens:,} tokens")
