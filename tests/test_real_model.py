"""Opt-in: a real model behind any endpoint. docs/providers.md says how to run it."""

import json
import os
import secrets

import pytest

URL = os.environ.get("REFOLD_TEST_URL")
# The three that llama.cpp serves.
APIS = os.environ.get("REFOLD_TEST_API", "openai-completions,openai-responses,anthropic-messages")
PROMPT = "Call the ipython tool with print(open('note.txt').read()). What is the locker number?"


@pytest.mark.skipif(not URL, reason="set REFOLD_TEST_URL and REFOLD_TEST_MODEL to use a real model")
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("api", APIS.split(","))
def test_a_real_model_answers_a_question_about_a_real_file(cli, home, work, api):
    provider = {
        "baseUrl": URL,
        "api": api,
        "apiKey": "REFOLD_TEST_KEY" if "REFOLD_TEST_KEY" in os.environ else None,
        "models": [{"id": os.environ["REFOLD_TEST_MODEL"], "maxTokens": 1024}],
    }
    (home / "models.json").write_text(json.dumps({"providers": {"real": provider}}))
    number = str(10_000 + secrets.randbelow(90_000))
    (work / "note.txt").write_text(f"The locker number is {number}.\n")

    # A small model can repeat one call for ever.
    run = cli("-p", PROMPT, "--autonomous-max-turns", 4)

    print(run.err, run.out)
    [session] = cli.rows("list")
    outputs = [e["data"]["output"] for e in cli.rows("log", "--type", "cell.finished")]
    assert any(number in output for output in outputs)
    assert number in run.out
    replay = cli.json("replay", session["id"])
    print(replay)
    assert replay["requests"] == replay["matched"] >= 2
    assert cli.json("verify")["ok"]
