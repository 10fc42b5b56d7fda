"""Adapting the JSON Schema of a structured answer to what providers accept."""

from collections.abc import Iterator
from typing import Any

import orjson

from chidori_journal.model.values import child_path
from chidorid.providers.messages import Json, ProviderError

ANSWER_KEY = "value"

_KEPT_KEYWORDS = frozenset({"type", "title", "description", "enum", "const", "required", "$ref"})
_TYPING_KEYWORDS = frozenset({"type", "$ref", "enum", "const", "anyOf", "oneOf", "allOf", "properties"})


def needs_wrapping(schema: Json) -> bool:
    """Whether the schema describes something other than an object, which providers require at the top."""
    return bool(schema.get("type", "object" if "properties" in schema else "") != "object")


def with_object_at_top(schema: Json) -> Json:
    """Return the schema itself, or that of an object which holds its value under `ANSWER_KEY`."""
    if not needs_wrapping(schema):
        return schema
    inner = {keyword: value for keyword, value in schema.items() if keyword != "$defs"}
    definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    return {"type": "object", "properties": {ANSWER_KEY: inner}, "required": [ANSWER_KEY]} | definitions


def closed(schema: Any) -> Any:
    """Return the schema in the subset that Anthropic accepts.

    Each object forbids additional properties. Unsupported keywords move into the description, where the model can still
    read them.
    """
    if not isinstance(schema, dict):
        return schema
    result: Json = {}
    others: Json = {}
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs") and isinstance(value, dict):
            result[keyword] = {name: closed(member) for name, member in value.items()}
        elif keyword in ("anyOf", "oneOf", "allOf") and isinstance(value, list):
            result["allOf" if keyword == "allOf" else "anyOf"] = [closed(member) for member in value]
        elif keyword == "items":
            result[keyword] = closed(value)
        elif keyword != "additionalProperties":
            (result if keyword in _KEPT_KEYWORDS else others)[keyword] = value
    if _is_object(schema):
        result |= {"properties": result.get("properties", {}), "additionalProperties": False}
    if others:
        result["description"] = f"{result.get('description', '')} {orjson.dumps(others).decode()}".strip()
    return result


def require_closed(schema: Json) -> None:
    """Raise `ProviderError` if the schema has a part that Anthropic's structured output cannot express.

    That API takes only objects whose keys are all listed, and only values with a type. It would answer a mapping
    with an empty object.
    """
    for path, part in _parts(schema, "schema"):
        if _is_mapping(part):
            raise ProviderError(
                "Anthropic's API cannot answer with an object whose keys are not listed, as in dict[str, int], "
                f"at {path}; name its fields, or ask for a list of objects that each have a key and a value"
            )
        if part is True or (isinstance(part, dict) and not part.keys() & _TYPING_KEYWORDS):
            raise ProviderError(
                f"Anthropic's API cannot answer with a value of any type, as in Any, at {path}; "
                "give it a type, or a union of types"
            )


def _is_object(schema: Json) -> bool:
    """Whether the schema allows an object. Its `type` may be a list, as for a pointer in Go."""
    types = schema.get("type", "object" if "properties" in schema else "")
    return "object" in (types if isinstance(types, list) else [types])


def _is_mapping(schema: Any) -> bool:
    if not isinstance(schema, dict) or schema.get("properties"):
        return False
    # An empty list of properties is a class with no fields, unless other keys are expressly allowed.
    allows_others = schema.get("additionalProperties", "properties" not in schema) is not False
    return _is_object(schema) and (allows_others or bool(schema.get("patternProperties")))


def _parts(schema: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield the schema and each one inside it, with its path."""
    yield path, schema
    if not isinstance(schema, dict):
        return
    for keyword, value in schema.items():
        inner = f"{path}.{keyword}"
        if keyword in ("properties", "$defs") and isinstance(value, dict):
            for name, member in value.items():
                yield from _parts(member, child_path(inner, name))
        elif keyword in ("anyOf", "oneOf", "allOf") and isinstance(value, list):
            for index, member in enumerate(value):
                yield from _parts(member, child_path(inner, index))
        elif keyword == "items":
            yield from _parts(value, inner)
