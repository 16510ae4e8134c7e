"""A provider that refuses something in the history can't end a session for good."""

import json

import pytest

from refold import ScriptedReply
from support.scripts import assert_sound, cells, data, memory, proposing, refusal, results, told

BAD = "print('BAD'.lower())"
IMAGE = "from PIL import Image\ndisplay(Image.new('RGB', (8, 8)))"


def picky(*steps, refuses=b"bad"):
    """Its step is chosen by the replies in the request, so a probe uses none up."""

    def reply(request):
        if refuses and refuses in request.body:
            return refusal("Invalid request.")
        done = sum(message["role"] == "assistant" for message in request.json["messages"])
        return steps[min(done, len(steps) - 1)]

    return reply


def hidden(store):
    return [len(one["events"]) for one in data(store, "history.hidden")]


@pytest.mark.parametrize(
    ("code", "refuses", "count"), [("print(chr(0))", b"\\u0000", 1), (IMAGE, b"image/png", 0)]
)
def test_a_refused_result_is_hidden_and_the_task_is_kept(
    store, script, warnings, code, refuses, count
):
    sees = {"model_keys": {"input": ["text", "image"]}}
    model = script(
        picky(cells("print('fine')"), cells(code), "Done.", refuses=refuses), provider=sees
    )

    result = store.run("THE TASK")

    last = model.requests[-1]
    assert (result.answer, len(model.requests), hidden(store)) == ("Done.", 4, [count])
    assert (told(last), results(last)[0]) == (["THE TASK"], "fine\n")
    assert "Invalid request" in warnings[0]
    assert_sound(store)


@pytest.mark.parametrize("at", [0, 3, 7])
def test_an_old_message_is_found_and_nothing_else_is_hidden(store, script, at):
    codes = [BAD if n == at else f"print('kept {n}')" for n in range(8)]
    script(*map(cells, codes), "First.")
    session = store.run("Work.").session
    model = script(picky("Second."))

    assert store.run("Go on.", resume=session).answer == "Second."

    assert hidden(store) == [1]
    assert sum("kept" in result for result in results(model.requests[-1])) == 7
    assert len(model.requests) <= 9
    assert_sound(store)


def test_many_refused_messages_take_a_bounded_number_of_requests(store, script):
    script(cells("print('kept')"), *[cells(BAD)] * 12, "First.")
    session = store.run("Work.").session
    model = script(picky("Second."))

    assert store.run("Go on.", resume=session).answer == "Second."

    assert (len(hidden(store)), results(model.requests[-1])[0]) == (4, "kept\n")
    assert len(model.requests) < 40


def test_refused_thinking_costs_no_message(store, script):
    script(picky(ScriptedReply(cells=["1"], thinking="bad"), "Done."))

    assert (store.run("Work.").answer, hidden(store)) == ("Done.", [0])
    assert_sound(store)


def test_a_refusal_that_the_history_does_not_cause_hides_nothing(store, script):
    steps = iter([cells("1"), cells("2")])
    model = script(lambda _: next(steps, refusal("Unknown parameter: x")))

    result = store.run("Work.")

    assert (result.status, hidden(store), len(model.requests)) == ("failed", [], 5)
    assert "Unknown parameter" in result.error
    model = script("Done.")
    store.run("", resume=result.session)
    assert results(model.requests[0]) == ["1\n", "2\n"]


def test_a_refused_task_fails_its_run_and_not_the_next(store, script):
    script(picky("Done."), compact=picky("A summary."))
    first = store.run("A bad task.")

    second = store.run("Another task.", resume=first.session)
    store.run("/compact", resume=first.session)

    assert (first.status, second.answer) == ("failed", "Done.")
    assert "bad" not in json.dumps(data(store, "context.compacted"))


def test_a_refused_summary_gives_the_task_back(store, script):
    script(cells("1"), "First.", compact=["A bad summary."])
    session = store.run("THE TASK", autonomous_max_turns=1).session
    store.run("/compact", resume=session, autonomous_max_turns=9)
    model = script(picky("Done."))

    assert store.run("", resume=session).answer == "Done."
    store.run("", resume=session)

    assert "THE TASK" in model.requests[-1].body.decode()
    assert_sound(store)


def test_what_was_hidden_reaches_neither_the_summary_nor_the_refiner(store, script):
    def unless_bad(answer):
        return lambda request: refusal("No.") if b"bad" in request.body else answer(request)

    scripts = {
        "compact": unless_bad(lambda _: "S"),
        "refine": unless_bad(proposing(memory("m", "c"))),
    }
    script(picky(cells(BAD), "Done."), **scripts)
    session = store.run("Work.").session

    ends = [store.run(command, resume=session).status for command in ("/compact", "/refine")]

    assert ends == ["done", "done"]


def test_a_message_that_is_too_long_and_refused_too_is_cut_without_a_summary(store, script):
    def reply(request):
        too_long = refusal("prompt is too long")
        return too_long if len(request.body) > 12_000 else picky(cells(long), "Done.")(request)

    long = "print('BAD '.lower() * 3_000)"
    steps = iter([reply] * 2)
    script(lambda request: next(steps, picky("Done."))(request), compact=picky("A summary."))

    assert store.run("Work.").answer == "Done."
    assert_sound(store)
