"""A first run, and /login. The servers are our own."""

import json

import pytest

from refold import UsageError
from refold.adapters.providers.own_models import add_model
from support.ui import using
from support.wire import serving, write

pytestmark = pytest.mark.anyio

KEY = "sk-test-0123456789abcdef"


def read(home, name):
    return json.loads((home / f"{name}.json").read_text())


async def choose(person, words):
    await person.sees("Set up a model")
    await person.say(words)


async def test_a_first_run_asks_for_a_key_and_keeps_the_prompt(store, home):
    async with using(store, "Fix it") as person:
        await person.sees("refold needs a model")
        await choose(person, "anthropic")
        await person.sees("The key for anthropic")
        await person.press("enter")
        await person.sees("nothing was stored", "The key for anthropic")
        await person.paste(KEY)
        await person.sees("•" * len(KEY), but_not=KEY)
        await person.press("enter")
        await person.sees("is set up.", "anthropic/claude", but_not="no model")
        await person.has_typed("Fix it")
    assert read(home, "auth") == {"anthropic": {"type": "api_key", "key": KEY}}


async def test_a_server_of_ones_own_lists_its_models(store, home):
    with serving(lambda _: (200, {"data": [{"id": "[b]larger"}, {"id": "[b]large"}]})) as server:
        async with using(store) as person:
            await person.sees("Set up a model")
            await person.press("escape")
            await person.sees("No model is set up", "no model ·")
            await person.say("/login")
            await choose(person, "my own")
            await person.sees("Where is the server?")
            await person.say(address := f"{server.url.removeprefix('http://')}/v1/chat/completions")
            await person.sees("must be a URL", address)
            await person.press("home")
            await person.say("http://")
            await person.sees("Leave it empty")
            await person.press("enter")
            await person.sees("[b]larger")
            await person.say("[b]large")
            await person.sees("local/[b]large ·")
            await person.say("/login")
            await choose(person, "my own")
            await person.sees("Where is the server?", f"{server.url}/v1")

    entry = {"baseUrl": f"{server.url}/v1", "api": "openai-completions"}
    assert read(home, "models") == {
        "providers": {"local": entry | {"models": [{"id": "[b]large"}]}}
    }
    assert [request.path for request in server.seen] == ["/v1/models"]


async def test_subscriptions_log_in_by_code_and_by_device(store, home):
    def answer(request):
        grant = {"device_code": "d", "user_code": "AB-12", "verification_uri": "v", "interval": 0}
        if request.form.get("device_code") and not entered:
            return 200, {"error": "authorization_pending"}
        tokens = {"access_token": KEY, "token": KEY, "expires_at": 4e9}
        return 200, grant if request.path == "/authorize" else tokens

    entered = []
    with serving(answer) as vendor:
        client = {f"{name}Url": f"{vendor.url}/{name}" for name in ("authorize", "token")}
        client["clientId"] = "ours"
        oauth = {
            "openai-codex": client | {"redirectUri": f"{vendor.url}/taken"},
            "github-copilot": client | {"exchangeUrl": f"{vendor.url}/exchange"},
        }
        write(home, "settings", oauth=oauth)
        async with using(store) as person:
            await choose(person, "codex")
            await person.sees("Log in at this address")
            await person.say("the-code")
            await person.sees("is set up.")
            await person.say("/login copilot")
            await person.sees("Enter the code AB-12")
            entered.append(True)
            await person.sees("github-copilot/", "is set up.")

    assert vendor.seen[0].form["code"] == "the-code"
    assert [login["access"] for login in read(home, "auth").values()] == [KEY, KEY]


async def test_a_key_from_the_command_line_reaches_no_other_provider(store):
    async with using(store, model="anthropic/claude-x", api_key=KEY) as person:
        await person.say("/model anthropic/claude-y")
        await person.sees("anthropic/claude-y ·")
        assert person.app.options["api_key"] == KEY
        await person.say("/model openai/gpt-x")
        await person.sees("openai/gpt-x ·")
        assert person.app.options["api_key"] is None


def test_models_json_keeps_what_it_has_and_its_comments(home):
    file = home / "models.json"
    file.write_text('{"providers": {"a": {"models": [{"id": "x", "maxTokens": 9}]}}}\r\n', "utf-16")
    for model in ("x", "y"):
        add_model(home, "a", model)
    assert read(home, "models")["providers"]["a"]["models"] == [
        {"id": "x", "maxTokens": 9},
        {"id": "y"},
    ]

    file.write_text("// mine\n{}")
    with pytest.raises(UsageError, match="add to its providers"):
        add_model(home, "a", "x")
    assert file.read_text() == "// mine\n{}"
