"""Everything an operator can configure, read from `EPOCHAL_*` environment variables."""

from base64 import b64decode
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    HttpUrl,
    PositiveInt,
    RedisDsn,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from epochal.app.machine import usable_memory
from epochal.limits import ENV_PREFIX, MEBIBYTE, Limits

SHORTEST_SECRET_BYTES = 16


class CannotStart(Exception):
    """Something that the operator has to put right. Shown as one line, without a traceback."""


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True)

    data_dir: Path = Path("epochal-data")
    database_url: SecretStr | None = None
    redis_url: Annotated[RedisDsn | None, Field(repr=False)] = None
    api_key: SecretStr | None = None
    predict_key: SecretStr | None = None
    webhook_url: SecretStr | None = None
    webhook_secret: SecretStr | None = None
    lease_seconds: Annotated[float, Field(ge=1, le=86_400)] = 30
    memory_bytes: PositiveInt = Field(default_factory=usable_memory)
    model_cache_bytes: PositiveInt = Field(
        default_factory=lambda given: min(512 * MEBIBYTE, 1 + given["memory_bytes"] // 8)
    )
    tf32: bool = False
    log_format: Literal["text", "json"] | None = None

    @field_validator("database_url")
    @classmethod
    def _check_database(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None:
            _parse_database_url(url)
        return url

    @field_validator("api_key", "predict_key")
    @classmethod
    def _check_key_fits_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        if key and not all("!" <= character <= "~" for character in key.get_secret_value()):
            raise ValueError("a key is made of ASCII letters, digits and punctuation, no spaces")
        return key

    @field_validator("webhook_url")
    @classmethod
    def _check_webhook_url(cls, url: SecretStr | None) -> SecretStr | None:
        try:
            return url and SecretStr(str(HttpUrl(url.get_secret_value())))
        except ValueError:
            raise ValueError("expected https://HOST/PATH or http://HOST/PATH") from None

    @field_validator("webhook_secret")
    @classmethod
    def _check_webhook_secret(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret and len(_signing_key(secret)) < SHORTEST_SECRET_BYTES:
            raise ValueError(
                f"expected whsec_ and {SHORTEST_SECRET_BYTES} or more random bytes in base64, "
                "as from: echo whsec_$(openssl rand -base64 32)"
            )
        return secret

    @model_validator(mode="after")
    def _check_webhook_is_signed(self) -> Self:
        if self.webhook_url and not self.webhook_secret:
            raise ValueError("EPOCHAL_WEBHOOK_URL needs an EPOCHAL_WEBHOOK_SECRET beside it")
        return self

    @model_validator(mode="after")
    def _check_predict_key_restricts(self) -> Self:
        if self.predict_key and self.api_key in (None, self.predict_key):
            raise ValueError("EPOCHAL_PREDICT_KEY needs a different EPOCHAL_API_KEY beside it")
        return self

    @property
    def database(self) -> URL:
        if self.database_url:
            return _parse_database_url(self.database_url)
        return URL.create("sqlite", database=str(self.data_dir.absolute() / "epochal.db"))


def _signing_key(secret: SecretStr) -> bytes:
    """No bytes if it is not base64."""
    text = secret.get_secret_value().removeprefix("whsec_")
    try:
        return b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        return b""


def _parse_database_url(secret: SecretStr) -> URL:
    expected = "expected postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///FILE"
    try:
        url = make_url(secret.get_secret_value())
    except ArgumentError, ValueError:
        raise ValueError(expected) from None
    if "@" in (url.host or ""):  # the rest of a password, which messages would show as the host
        raise ValueError("write an @ in the password as %40")
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    # Workers are other processes, so a database in memory cannot serve.
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise ValueError(expected)
