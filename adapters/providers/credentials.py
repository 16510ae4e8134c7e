"""Where keys come from, and which values must be kept from the kernel and the log."""

import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote

from ...core.errors import UsageError
from ...core.secrets import Secrets
from ..config.settings import Models
from .builtin import KEY_VARIABLES

COMMAND_TIMEOUT_SECONDS = 30
_SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"//[^/@:]*:([^/@]+)@")


@dataclass(frozen=True)
class Credential:
    """A value as models.json writes it: `!command`, a variable's name, or the value itself."""

    written: str = field(repr=False)
    source: str
    secret: bool = True

    def resolve(self, secrets: Secrets) -> str:
        if self.written.startswith("!"):
            value = self._run()
        else:
            value = os.environ.get(self.written, self.written).strip()
        if self.secret:
            _conceal(secrets, value)
        if not (value.isascii() and value.isprintable()):
            raise UsageError(f"{self.source} holds a character that an HTTP header can't carry")
        return value

    def _run(self) -> str:
        try:
            done = subprocess.run(
                self.written[1:],
                shell=True,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=COMMAND_TIMEOUT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise UsageError(
                f"the command in {self.source} took over {COMMAND_TIMEOUT_SECONDS} s"
            ) from None
        if done.returncode:
            raise UsageError(f"the command in {self.source} exited with status {done.returncode}")
        return done.stdout.decode(errors="replace").strip()


def header_credential(name: str, written: str, source: str) -> Credential:
    return Credential(written, source, secret=bool(_SECRET_HEADER.search(name)))


def known_secrets(models: Models) -> Secrets:
    secrets = Secrets(os.environ.get(name, "") for name in KEY_VARIABLES)
    for written in _written_secrets(models):
        if not written.startswith("!"):
            _conceal(secrets, os.environ.get(written, written))
    return secrets


def environment_without_keys(models: Models, secrets: Secrets) -> dict[str, str]:
    named = KEY_VARIABLES | set(_written_secrets(models))
    return {
        name: value
        for name, value in os.environ.items()
        if name not in named and not secrets.found_in(value)
    }


def _conceal(secrets: Secrets, value: str) -> None:
    secrets.add(re.sub(r"^(Bearer|Basic) +", "", value))


def _written_secrets(models: Models) -> Iterator[str]:
    for provider in models.providers.values():
        if provider.api_key:
            yield provider.api_key
            # A command may only pass on what is in a variable.
            if provider.api_key.startswith("!"):
                names = re.findall(r"\b\w*(?:KEY|TOKEN|SECRET)\w*", provider.api_key)
                yield from (name for name in names if name in os.environ)
        yield from (
            value for name, value in provider.headers.items() if _SECRET_HEADER.search(name)
        )
        yield from map(unquote, _URL_PASSWORD.findall(provider.base_url or ""))
