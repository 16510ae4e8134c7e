"""Where keys come from, and which values must be kept from the kernel and the log."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote

from ...core.errors import UsageError
from ...core.secrets import Secrets
from ..blocking_timeouts import run_program
from ..config.auth import StoredKey
from ..config.settings import ConfiguredModels, ModelOverride, ProviderConfig
from ..secrets import variables
from .builtin import KEY_VARIABLES

COMMAND_TIMEOUT_SECONDS = 30
_SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie", re.IGNORECASE)
# ${NAME} anywhere, or $NAME as a word by itself, since a key may hold a dollar sign.
_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}|(?<!\S)\$([A-Za-z_]\w*)(?!\S)", re.ASCII)
_LIKE_A_VARIABLE = re.compile(r"[A-Z]+[0-9]*(_[A-Z]*[0-9]*)+")
_URL_PASSWORD = re.compile(r"//[^/@:]*:([^/@]+)@")


@dataclass(frozen=True)
class Credential:
    """A value as models.json writes it: `!command`, `$NAME`, a variable's name, or itself."""

    written: str = field(repr=False)
    source: str
    secret: bool = True

    @property
    def is_command(self) -> bool:
        return self.written.startswith("!")

    @property
    def advice(self) -> str:
        """What to look at when a server refuses this key."""
        if _LIKE_A_VARIABLE.fullmatch(self.written) and self.written not in os.environ:
            return f"{self.source} looks like a variable, but {self.written} is not set"
        if not self.is_command and not _value_of(self.written):
            return f"{self.source} names a variable that is empty"
        return f"check the key in {self.source}"

    def resolve(self, secrets: Secrets) -> str:
        if self.is_command:
            value = self._run()
        elif unset := [name for name in _referred_to(self.written) if name not in os.environ]:
            raise UsageError(f"{self.source} refers to ${unset[0]}, which is not set; export it")
        else:
            value = _value_of(self.written)
        if self.secret:
            _add_secret(secrets, value)
        if not (value.isascii() and value.isprintable()):
            raise UsageError(f"{self.source} holds a character that an HTTP header can't carry")
        return value

    def _run(self) -> str:
        try:
            done = run_program(["/bin/sh", "-c", self.written[1:]], COMMAND_TIMEOUT_SECONDS)
        except TimeoutError:
            raise UsageError(
                f"the command in {self.source} took over {COMMAND_TIMEOUT_SECONDS} s"
            ) from None
        if done.returncode:
            raise UsageError(f"the command in {self.source} exited with status {done.returncode}")
        return done.stdout.decode(errors="replace").strip()


def header_credential(name: str, written: str, source: str) -> Credential:
    return Credential(written.strip(), source, secret=bool(_SECRET_HEADER.search(name)))


def known_secrets(models: ConfiguredModels) -> Secrets:
    """The providers' keys, the secrets of the environment, and the shapes of tokens."""
    secrets = Secrets(os.environ.get(name, "") for name in KEY_VARIABLES)
    for written in _written_secrets(models):
        if not written.startswith("!"):
            _add_secret(secrets, _value_of(written))
    secrets.update(variables.of_environment())
    return secrets


def environment_without_keys(models: ConfiguredModels, secrets: Secrets) -> dict[str, str]:
    named = KEY_VARIABLES | set(_written_secrets(models))
    return {
        name: value
        for name, value in os.environ.items()
        if name not in named and not secrets.has_own_key(value)
    }


def _referred_to(written: str) -> list[str]:
    return [braced or bare for braced, bare in _REFERENCE.findall(written)]


def _value_of(written: str) -> str:
    if written in os.environ:
        return os.environ[written].strip()
    return _REFERENCE.sub(lambda name: os.environ.get(name[1] or name[2], "").strip(), written)


def _add_secret(secrets: Secrets, value: str) -> None:
    secrets.add(re.sub(r"^(Bearer|Basic) +", "", value))


def _written_secrets(models: ConfiguredModels) -> Iterator[str]:
    """Each secret as it is written, and the variables that it draws on."""
    for written in filter(None, map(str.strip, _as_written(models))):
        yield written
        # A command may only pass on what is in a variable.
        names = (
            re.findall(r"\b\w*(?:KEY|TOKEN|SECRET)\w*", written)
            if written.startswith("!")
            else _referred_to(written)
        )
        yield from (name for name in names if name in os.environ)


def _as_written(models: ConfiguredModels) -> Iterator[str]:
    yield from models.given.values()
    for stored in models.stored.values():
        yield from [stored.key] if isinstance(stored, StoredKey) else stored.secrets
    for provider in models.providers.values():
        yield provider.api_key or ""
        holders: list[ProviderConfig | ModelOverride] = [provider, *provider.models]
        for holder in (*holders, *provider.model_overrides.values()):
            yield from (v for name, v in holder.headers.items() if _SECRET_HEADER.search(name))
            yield from map(unquote, _URL_PASSWORD.findall(holder.base_url or ""))
