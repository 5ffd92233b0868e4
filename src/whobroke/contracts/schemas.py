"""Loads a user's JSON Schema."""

from typing import TYPE_CHECKING, Any

from whobroke.model.errors import InputError

if TYPE_CHECKING:
    from jsonschema.protocols import Validator


def validator_of(schema: Any, place: object) -> "Validator":
    import jsonschema
    import referencing

    try:
        kind = jsonschema.validators.validator_for(schema if isinstance(schema, dict) else {})
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise InputError(place, f"is not a JSON Schema: {error.message[:200]}", "Correct the schema.") from None
    return kind(schema, registry=referencing.Registry())  # With its own registry it fetches no `$ref`.
