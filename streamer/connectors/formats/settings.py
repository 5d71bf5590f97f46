"""Where the Schema Registry is, and how to sign in to it."""

from pydantic import BaseModel, ConfigDict, Field, FilePath, HttpUrl, SecretStr


class FormatSettings(BaseModel):
    """What a message cannot tell us about its own format."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    schema_registry: HttpUrl | None = Field(
        None, repr=False, description="URL of the Schema Registry, for Avro messages."
    )
    schema_registry_auth: SecretStr | None = Field(
        None, description="`USER:PASSWORD` for the Schema Registry, or a bearer token."
    )
    schema_registry_ca: FilePath | None = Field(
        None, description="PEM file of the authority that signed the registry's certificate."
    )
