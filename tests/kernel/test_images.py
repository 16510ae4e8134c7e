"""What a cell displays reaches a model that takes images."""

import base64
import io
import re

import pytest
from PIL import Image

from support.scripts import cells, configure, data, results

SHOW = "from IPython.display import Image, display\n"


@pytest.fixture
def png(work):
    Image.new("RGB", (3, 2), "red").save(work / "red.png")
    return (work / "red.png").read_bytes()


@pytest.mark.parametrize("api", ["openai-completions", "anthropic-messages"])
def test_an_image_is_in_the_next_request_and_replays(store, script, home, png, api):
    model = script(cells(f"{SHOW}display(Image('red.png'))"), "Red.", api=api)
    configure(home, model, model_keys={"input": ["text", "image"]})

    session = store.run("Look.").session

    assert base64.b64encode(png) in model.requests[1].body
    assert (store.replay(session).divergence, store.verify().ok) == (None, True)


def test_a_figure_is_shown_once(store, script, home):
    plot = "import matplotlib.pyplot as plt\nplt.figure(figsize=(2, 1)); plt.plot([1, 2]);"
    model = script(cells(plot, "1", f"{plot} plt.show()"), "A line.")
    configure(home, model, model_keys={"input": ["text", "image"]})

    store.run("Plot.")

    assert [len(cell["images"]) for cell in data(store, "cell.finished")] == [1, 0, 1]
    sent = re.findall(rb'image/png;base64,([^"]+)', model.requests[1].body)
    assert [Image.open(io.BytesIO(base64.b64decode(one))).format for one in sent] == ["PNG"] * 2


def test_what_a_model_cannot_take_becomes_a_note(store, script, work, png):
    Image.new("1", (9_000, 1)).save(work / "wide.png")
    model = script(
        cells(
            f"{SHOW}Image('red.png')",
            f"Image({png[:-20]!r}, format='png')",
            "Image('wide.png')",
            "display(*[Image('red.png')] * 9)",
        ),
        "I can't see.",
    )

    store.run("Look.")

    whole, cut, wide, many = results(model.requests[1])
    assert "this model doesn't take images" in whole
    assert ("no whole PNG" in cut, "9000 by 1" in wide, "can show 8" in many) == (True,) * 3
    assert base64.b64encode(png) not in model.requests[1].body
