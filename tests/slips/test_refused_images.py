"""A provider that refuses an image costs a session that image, and nothing else."""

import base64
import io

import pytest
from PIL import Image

from support.scripts import assert_sound, data, refusal

SEES = {"model_keys": {"input": ["text", "image"]}}
NOTE = b"which the provider refuses"


def png(width):
    Image.new("RGB", (width, 2)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


GOOD, BAD = png(3), png(5)


def refusing(image, answer):
    return lambda request: answer if base64.b64encode(image) in request.body else "Seen."


@pytest.mark.parametrize(
    "answer",
    [
        refusal("Could not process image"),
        refusal("image input is not supported - hint: provide the mmproj", 500),
        refusal("Request Entity Too Large", 413),
    ],
    ids=["bad request", "server error", "too large"],
)
def test_a_run_goes_on_without_a_refused_image(store, script, warnings, answer):
    model = script(refusing(BAD, answer), provider=SEES)
    session = store.run("The first.", images=[GOOD]).session

    ends = [store.run("THE TASK", images=[BAD], resume=session), store.run("More.", resume=session)]

    assert [(end.status, end.answer) for end in ends] == [("done", "Seen.")] * 2
    assert len(model.requests) == 4
    for request in model.requests[2:]:
        assert all(part in request.body for part in (b"THE TASK", NOTE, base64.b64encode(GOOD)))
    [warning] = [text for text in warnings if "The cause was an image" in text]
    assert "without the images of 1 message" in warning
    assert_sound(store)


def test_a_model_that_turns_out_to_take_no_image_keeps_every_text(store, script):
    script(lambda _: "Seen.", provider=SEES)
    session = store.run("Task 0.", images=[BAD]).session
    for number in range(1, 6):
        store.run(f"Task {number}.", images=[BAD], resume=session)
    model = script(refusing(BAD, refusal("No images.")), provider=SEES)

    assert store.run("Task 6.", resume=session).answer == "Seen."

    last = model.requests[-1].body
    assert (last.count(b"Task "), last.count(b"Seen."), last.count(NOTE)) == (7, 6, 6)
    assert_sound(store)


def test_an_image_stays_where_it_is_not_the_cause(store, script):
    script(lambda _: refusal("Unknown parameter: x"), provider=SEES)

    assert store.run("Look.", images=[GOOD]).status == "failed"
    assert data(store, "history.hidden") == []
