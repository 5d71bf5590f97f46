"""Asks a Schema Registry for the schema that a message names, and remembers the answer."""

import ssl
import time
from base64 import b64encode
from functools import lru_cache
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import quote, unquote
from urllib.request import Request, urlopen

import msgspec

from streamer.connectors.formats.avro import AvroReader
from streamer.connectors.formats.settings import FormatSettings
from streamer.errors import ConfigError, RecordError, TransportError

TIMEOUT_SECONDS = 5
MAX_SCHEMAS = 1000
_MAX_REPLY_BYTES = 16 * 2**20
_ASK_AGAIN_SECONDS = 60  # about a schema that could not be used
_NO_SUCH_SCHEMA = (40401, 40402, 40403)  # subject, version, id


class _Reference(msgspec.Struct):
    subject: str
    version: int


class _Reply(msgspec.Struct):
    schema: str = ""
    kind: str = msgspec.field(name="schemaType", default="AVRO")
    references: list[_Reference] | None = None
    error_code: int = 0


class Registry:
    """A client of Confluent's Schema Registry API."""

    def __init__(self, settings: FormatSettings) -> None:
        url = settings.schema_registry
        assert url is not None
        # Rebuilt from its parts, so that a password in the URL reaches no message.
        self._url = f"{url.scheme}://{url.host}:{url.port}{(url.path or '').rstrip('/')}"
        secret = f"{unquote(url.username)}:{unquote(url.password or '')}" if url.username else ""
        if settings.schema_registry_auth:
            secret = settings.schema_registry_auth.get_secret_value().strip()
        basic = f"Basic {b64encode(secret.encode()).decode()}"
        self._authorization = basic if ":" in secret else secret and f"Bearer {secret}"
        if not (self._authorization.isascii() and self._authorization.isprintable()):
            raise ConfigError("schema_registry_auth: a token must be one line of ASCII")
        try:
            self._tls = ssl.create_default_context(cafile=settings.schema_registry_ca)
        except OSError as error:
            raise ConfigError(f"schema_registry_ca: not a PEM certificate: {error}") from error
        self._usable = lru_cache(MAX_SCHEMAS)(self._load)
        self._answer = lru_cache(MAX_SCHEMAS)(self._reader_or_refusal)

    def reader(self, path: str) -> AvroReader:
        """The reader of the schema at `ids/N` or `guids/G`.

        Raises RecordError if the message is at fault, and TransportError if the registry is.
        """
        answer = self._answer(path, int(time.monotonic() // _ASK_AGAIN_SECONDS))
        if isinstance(answer, str):
            raise RecordError(answer)
        return answer

    def _reader_or_refusal(self, path: str, _period: int) -> AvroReader | str:
        try:
            return self._usable(path)
        except RecordError as refusal:
            return str(refusal)

    def _load(self, path: str) -> AvroReader:
        reply = self._get(f"schemas/{path}")
        if reply.kind == "JSON":
            raise RecordError("the message has a JSON Schema, but is not a JSON object")
        if reply.kind != "AVRO":
            raise RecordError(
                f"the message is {reply.kind.title()}, which streamer does not read; "
                "send JSON or Avro"
            )
        return AvroReader(self._with_references(reply, set()))

    def _with_references(self, reply: _Reply, seen: set[str]) -> list[str]:
        """The schema's text, after those of the schemas that it builds on."""
        texts = []
        for reference in reply.references or ():
            path = f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"
            if path not in seen:
                seen.add(path)
                texts += self._with_references(self._get(f"{path}?deleted=true"), seen)
        return [*texts, reply.schema]

    def _get(self, path: str) -> _Reply:
        request = Request(f"{self._url}/{path}")
        if self._authorization:
            request.add_unredirected_header("Authorization", self._authorization)
        try:
            try:
                response = urlopen(request, timeout=TIMEOUT_SECONDS, context=self._tls)
            except HTTPError as refusal:
                response = refusal
            with response:
                status, body = response.status, response.read(_MAX_REPLY_BYTES)
        except (OSError, HTTPException) as error:
            reason = getattr(error, "reason", error)
            raise TransportError(
                f"cannot reach the Schema Registry {self._url}: {reason}"
            ) from error
        try:
            reply = msgspec.json.decode(body, type=_Reply)
        except ValueError:
            reply = _Reply()
        if status == 200 and reply.schema:
            return reply
        # Any other 404 is a wrong URL or a proxy's, and no reason to give a message up.
        if reply.error_code in _NO_SUCH_SCHEMA:
            raise RecordError(f"the Schema Registry does not know {path}")
        remedy = "check STREAMER_SCHEMA_REGISTRY_AUTH" if status in (401, 403) else "no schema came"
        raise TransportError(f"the Schema Registry {self._url} answered {status}; {remedy}")
