"""Checks a model's answer against a JSON Schema. jsonschema is slow to import, so that happens on first use."""

from collections.abc import Mapping
from typing import Any

import orjson

from chidori_client._codec import values
from chidori_client.errors import InvalidCall


class JsonSchema:
    """A schema of draft 2020-12, or of the draft that its `$schema` names."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        from jsonschema import Draft202012Validator, SchemaError, validators
        from referencing import Registry

        schema = orjson.loads(values.encode(given, "schema"))  # The validator takes no tuple for an array.
        draft = validators.validator_for(schema, default=Draft202012Validator)
        try:
            draft.check_schema(schema)
        except SchemaError as error:
            raise InvalidCall(f"the JSON Schema is invalid; correct it at {error.json_path}: {error.message}") from None
        # With its own registry, the validator would download a `$ref` that is a URL, and no journal would record that.
        self._validator = draft(schema, registry=Registry())

    def check(self, value: Any) -> Any:
        """Return the value, or raise `ValueError` if it does not fit."""
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        try:
            problem = best_match(self._validator.iter_errors(value))
        except Unresolvable as error:
            raise ValueError(f"it refers to {error.ref}, which is not part of it; put that under $defs") from None
        if problem:
            raise ValueError(f"{'.'.join(map(str, problem.absolute_path)) or 'value'}: {problem.message}")
        return value
