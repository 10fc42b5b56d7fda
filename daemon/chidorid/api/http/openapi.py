"""Generating the OpenAPI document from the routes' signatures."""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from chidori_proto.release import VERSION
from chidorid.api.http.errors import ErrorResponse
from chidorid.api.http.routing import EVENT_STREAM, JSON, JsonBody, Route, routes_of

Json = dict[str, Any]
_Mode = Literal["validation", "serialization"]

_ERRORS = {
    "4XX": "The request was refused. `error.reason` says why.",
    "5XX": "The daemon could not do it now. `error.reason` says why.",
}


class _Untitled(GenerateJsonSchema):
    """A field's title would only repeat its name."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def document(groups: Iterable[type]) -> Json:
    """Return the OpenAPI 3.1 document for the routes of these groups."""
    routes = [(group, route) for group in groups for route in routes_of(group)]
    kinds = dict.fromkeys([(ErrorResponse, "serialization"), *(each for _, route in routes for each in _kinds(route))])
    schemas, shared = TypeAdapter.json_schemas(
        [(kind, mode, TypeAdapter(kind)) for kind, mode in kinds],
        ref_template="#/components/schemas/{model}",
        schema_generator=_Untitled,
    )
    paths: Json = {}
    for group, route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(group, route, schemas)
    error = {JSON: {"schema": schemas[ErrorResponse, "serialization"]}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "chidorid", "version": VERSION},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": shared["$defs"],
            "responses": {status: {"description": text, "content": error} for status, text in _ERRORS.items()},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _kinds(route: Route) -> Iterator[tuple[Any, _Mode]]:
    if route.types.get("body", JsonBody) is not JsonBody:
        yield route.types["body"], "validation"
    if route.returns:
        yield route.returns, "serialization"


def _operation(group: type, route: Route, schemas: dict[tuple[Any, _Mode], Json]) -> Json:
    summary, _, description = (inspect.getdoc(route.handler) or "").partition("\n\n")
    schema = schemas[route.returns, "serialization"] if route.returns else {}
    content = {route.media_type: {"schema": _event_with(schema) if route.media_type == EVENT_STREAM else schema}}
    responses: Json = {str(status): {"description": "It is done.", "content": content} for status in route.statuses}
    if "204" in responses:
        responses["204"] = {"description": "There is nothing to send."}
    operation: Json = {
        "operationId": route.handler.__name__,
        "tags": [group.__name__.removesuffix("Routes")],
        "summary": summary,
        "description": description,
        "parameters": list(_parameters(route)),
        "responses": responses | {status: {"$ref": f"#/components/responses/{status}"} for status in _ERRORS},
        **({"x-roles": sorted(route.requirements.roles)} if route.requirements else {"security": []}),
    }
    if body := route.types.get("body"):
        is_any = body is JsonBody
        operation["requestBody"] = {
            "required": not is_any and any(field.is_required() for field in body.model_fields.values()),
            "content": {JSON: {"schema": {} if is_any else schemas[body, "validation"]}},
        }
    return operation


def _event_with(data: Json) -> Json:
    """Describe one server-sent event, in the way that OpenAPI recommends."""
    text = {"type": "string"}
    fields = {"id": text, "event": text, "data": text | {"contentMediaType": JSON, "contentSchema": data}}
    return {"type": "object", "properties": fields}


def _parameters(route: Route) -> Iterator[Json]:
    for name in route.path_names:
        yield {"name": name, "in": "path", "required": True, "schema": TypeAdapter(route.types[name]).json_schema()}
    for argument, place in (("query", "query"), ("headers", "header")):
        if argument in route.types:
            model = route.types[argument].model_json_schema(schema_generator=_Untitled)
            for name, schema in model["properties"].items():
                yield {"name": name, "in": place, "required": name in model.get("required", ()), "schema": schema}
