"""What counts as a secret, in which files, and in which printed forms."""

import base64
import json
import os
import random
import subprocess
import sys
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refold.adapters.kernel.output import Capture
from refold.adapters.providers.deltas import RedactedDeltas
from refold.adapters.secrets import variables, workspace
from refold.adapters.secrets.shapes import SHAPES
from refold.core.events.kernel import CellStarted
from refold.core.events.model import ModelReplied
from refold.core.messages import Thinking, Usage
from refold.core.secrets import Secrets
from support.made_up import PRIVATE_KEY, random_text

VALUE = random_text("value", 24)
TOKENS = {
    "AWS access key": "AKIA" + random_text("aws", 16).upper(),
    "Azure storage key": "AccountKey=" + random_text("azure", 86) + "==",
    "GitHub token": "ghp_" + random_text("github", 36),
    "GitLab token": "glpat-" + random_text("gitlab", 20),
    "JSON web token": ".".join(["eyJ" + random_text("jwt", 30)] * 2 + [random_text("sign", 43)]),
    "PyPI token": "pypi-AgEIcHlwaS5vcmc" + random_text("pypi", 80),
    "SendGrid key": f"SG.{random_text('send', 22)}.{random_text('grid', 43)}",
    "Slack token": "xoxb-" + "1234567-7654321-" + random_text("slack", 24),
    "Slack webhook": "https://hooks.slack.com/services/" + "T01/B02/" + random_text("hook", 24),
    "Square secret": "sq0csp-" + random_text("square", 43),
    "Stripe key": "sk_live_" + random_text("stripe", 99),
    "API key": "sk-ant-" + "api03-" + random_text("api", 90),
    "Google API key": "AIza" + random_text("google", 35),
    "access token": "hf_" + random_text("hf", 34),
    "Discord webhook": "https://discord.com/api/webhooks/" + "123/" + random_text("discord", 60),
    "private key": PRIVATE_KEY,
}


def watching(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    secrets = Secrets(shapes=SHAPES)
    secrets.watch(workspace.SecretFiles(secrets, folder).look)
    return secrets


@pytest.mark.parametrize("source", TOKENS)
def test_a_token_is_known_by_its_shape_also_in_an_event_and_a_stream(source):
    secrets, shown = Secrets(shapes=SHAPES), []
    text, expected = (f"a\n{x}\nb" for x in (TOKENS[source], f"[redacted secret: {source}]"))
    deltas = RedactedDeltas(secrets, lambda _, piece: shown.append(piece))

    for character in text:
        deltas.feed("text", character)
    deltas.finish()

    assert secrets.recordable(CellStarted(1, "c", text)).code == "".join(shown) == expected
    assert secrets.redact(repr(text)) == repr(expected)


def test_a_stream_keeps_its_order_and_holds_back_no_ordinary_word():
    shown = []
    deltas = RedactedDeltas(Secrets(shapes=SHAPES), lambda *piece: shown.append(piece))

    for piece in (("text", "The"), ("text", " plan is s"), ("code", "1")):
        deltas.feed(*piece)

    assert shown == [("text", "The"), ("text", " plan is "), ("text", "s"), ("code", "1")]


def test_thinking_that_is_redacted_loses_its_signature():
    parts = (Thinking(TOKENS["API key"], "signed"), Thinking("Plain.", "signed"))
    reply = ModelReplied("turn", None, "a/b", parts, "end", Usage(), None)

    recorded = Secrets(shapes=SHAPES).recordable(reply)

    assert recorded.parts == (Thinking("[redacted secret: API key]"), parts[1])


def test_ordinary_text_and_settings_stay_as_they_are(work):
    env = (
        "APP_MODE=development\nPORT=8080\nDEBUG=true\nDB_PASSWORD=postgres\nMAX_TOKENS=4096\n"
        "COMMIT=7ff2af9c1d0e4b5a6f708192a3b4c5d6e7f80912\nAPI_KEY=your-api-key-here\n"
        "TENANT_ID=3f2b8c1e-9a4d-4e6f-8b7a-1c2d3e4f5a6b\nAUTH_URL=https://auth.example.com/login\n"
        "DATABASE_URL=postgres://postgres:postgres@localhost/app\nSORT_KEY=customer_account_id\n"
        "KEY_FILE=./certs/server-2024.key\nTOKEN=${OTHER_SERVICE_TOKEN}\nJWT_ALGORITHM=HS256\n"
        "PG_USER=inventory\nPG_PASSWORD=inventory\nSECRET_KEY=insecure-for-development\n"
    )
    template = f"SECRET_KEY=insecure-for-development\nOTHER_TOKEN={VALUE}\n"
    code = (
        "task-0123456789abcdefghijklmnop sk-learn-is-a-library-for-python [redacted] "
        f"ghp_{'x' * 36} '-----BEGIN PRIVATE KEY-----' redis://:$PASSWORD_1@db http://a:80/b@c"
    )

    secrets = watching(work, {".env": env, ".env.example": template})

    assert secrets.redact(env + template + code) == env + template + code


def test_random_bytes_hold_no_password_but_a_url_in_any_encoding_does():
    secrets, chance = Secrets(shapes=SHAPES), random.Random(0)
    # As often as 80 GB of them have these three.
    noise = b"://".join(chance.randbytes(100) for _ in range(5_000))
    urls = [
        f"a://me:{VALUE}ä@h".encode(),
        f"://me:\x1b[1m{VALUE}@h".encode(),
        f"mysql://me:{VALUE}ä@db/app".encode("latin-1"),
    ]

    assert secrets.source_in(noise) is None
    assert [secrets.source_in(noise + url + noise) for url in urls] == ["password in a URL"] * 3


def test_a_password_that_is_a_plain_word_goes_only_where_it_is_a_password(work):
    secrets = watching(work, {".env": "PW_DB_PASS=swordfish\nURL=mysql://app:marlin@db/x"})

    assert secrets.redact("swordfish, marlin {'PW_DB_PASS': 'swordfish'} //app:marlin@db") == (
        "swordfish, marlin {'PW_DB_PASS': '[redacted secret: PW_DB_PASS in .env]'} "
        "//app:[redacted secret: URL in .env]@db"
    )


FILES = {
    ".env": f"export API_KEY='{VALUE}' # ours",
    ".env.local": f"\ufeffA=1\r\nAPI_KEY={VALUE}\r\n",
    ".env.utf16": f"API_KEY={VALUE}\r\n".encode("utf-16"),
    ".env.latin": f"# clé secrète\nAPI_KEY = {VALUE}\n".encode("cp1252"),
    ".env.old": f"# OLD_TOKEN={VALUE}",
    ".env.slip": f'A="open\nAPI_KEY={VALUE}\nB="b"',
    ".env.colon": f"API_KEY: {VALUE}",
    "a/b/prod.env": f"DATABASE_URL=postgres://app:{VALUE}@db/app",
    ".envrc": f'use nix\nexport STRIPE_SECRET="{VALUE}"',
    ".npmrc": f"//registry.example.com/:_authToken={VALUE}",
    ".pypirc": f"[pypi]\nusername = me\npassword = {VALUE}",
    ".netrc": f"machine example.com login me password {VALUE}",
    ".pgpass": f"db:5432:app:app:{VALUE}",
    "client_secret_1.json": json.dumps({"web": {"client_id": "a", "clientSecret": VALUE}}),
    "config/secrets.yml": f"production:\n  secret_key_base: {VALUE}",
    "config/master.key": f"{VALUE}\n",
    "deploy.pem": PRIVATE_KEY.replace("\n", f"\n{VALUE}\n", 1),
}


@pytest.mark.parametrize("name", FILES)
def test_each_kind_of_file_is_read(work, name):
    assert watching(work, {name: FILES[name]}).redact(VALUE).endswith(f" in {name}]")


def test_files_above_the_workspace_count_up_to_the_git_root(work):
    watching(work, {".env": "A_TOKEN=" + VALUE[::-1], "repo/.env": f"B_TOKEN={VALUE}"})
    (work / "repo/.git").mkdir()

    secrets = watching(work / "repo/app", {"main.py": ""})

    assert secrets.redact(f"{VALUE} {VALUE[::-1]}") == (
        f"[redacted secret: B_TOKEN in ../.env] {VALUE[::-1]}"
    )


def test_a_change_is_seen_and_an_old_value_is_not_forgotten(work):
    os.mkfifo(work / ".env.pipe")
    secrets = watching(work, {"a/.env": f"A_TOKEN={VALUE}"})
    watching(work, {"a/.env": f"A_TOKEN={VALUE[::-1]}", "a/new/.env": f"B_TOKEN={VALUE.upper()}"})

    secrets.refresh()

    assert all(map(secrets.source_in, (VALUE, VALUE[::-1], VALUE.upper())))


def test_a_file_beyond_the_limit_of_the_search_is_read_when_it_is_named(work, monkeypatch):
    monkeypatch.setattr(workspace, "MAX_FOLDERS", 2)
    secrets = watching(work, {"a/b/.env": f"A_TOKEN={VALUE}"})
    assert secrets.source_in(VALUE) is None

    secrets.refresh(["a/b/.env"])

    assert secrets.source_in(VALUE) == "A_TOKEN in a/b/.env"


@given(st.text("ab1'\"\\/ @&<é\t%", min_size=1, max_size=8))
def test_a_value_is_found_in_each_printed_form(odd):
    value, secrets = f"{odd}Q7{odd}{VALUE}", Secrets()
    secrets.learn({value: "X"})
    forms = (repr, ascii, json.dumps, quote, quote_plus, lambda v: repr(json.dumps([v])))

    for printed in (*(form(value) for form in forms), str(value.encode())):
        recorded = secrets.recordable(CellStarted(1, "c", printed)).code
        assert "[redacted secret: X]" in recorded
        assert VALUE not in recorded
    for user in ("a", "ab", "abc"):
        assert secrets.source_in(base64.b64encode(f"{user}:{value}".encode())) == "X"


@given(st.lists(st.tuples(st.sampled_from(["A_PASS", "URL"]), st.text(max_size=16)), max_size=3))
def test_no_value_breaks_the_search_and_redacting_twice_changes_nothing(pairs):
    pairs = [(name, f"a://u:{value}@h" if name == "URL" else value) for name, value in pairs]
    secrets = Secrets(shapes=SHAPES)
    secrets.learn(*variables.secrets_among(pairs, ".env", "/work"))

    once = secrets.redact("\n".join(map("=".join, pairs)))

    assert secrets.redact(once) == once


def test_the_limit_on_output_leaves_no_half_of_a_secret():
    capture = Capture(limit=40)

    capture.add(f"first: {VALUE} {'.' * 99} {VALUE} the end".encode())

    assert capture.take() == "first: \n[149 bytes were not kept]\n the end"


def test_which_variables_are_withheld():
    secret = {
        "MYSQL_PWD": "abc",
        "NGROK_AUTHTOKEN": VALUE,
        "SLACK_WEBHOOK_URL": f"https://chat.example.com/hooks/{VALUE}",
        "DATABASE_URL": "postgres://app:pw@db/app",
        "CONNECTION": f"Server=db;Password={VALUE};",
        "INNOCENT": TOKENS["GitHub token"],
    }
    passed = {
        "PIP_INDEX_URL": f"https://me:{VALUE}@mirror.example.com/simple",
        "OLDPWD": "/tmp",
        "PWD": "/tmp",
        "APP_MODE": "development",
        "TOKENIZERS_PARALLELISM": "false",
        "DOCS_URL": "https://example.com/a?page=2",
    }

    assert variables.withheld(secret | passed) == set(secret)


def test_no_slow_library_is_imported_until_it_is_needed():
    code = (
        "import sys; from refold.adapters.secrets import variables, workspace\n"
        "variables.of_environment().redact('text')\n"
        "print({'detect_secrets', 'dotenv', 'bs4'} & sys.modules.keys())"
    )

    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env={})

    assert done.stdout == "set()\n"
