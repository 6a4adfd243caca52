"""The API's OpenAPI 3.1 description, made from the same types that check its requests."""

import inspect
from importlib.metadata import version
from typing import Any

import msgspec

from coordinator.api.operations import OPERATIONS, Operation, Role
from coordinator.api.records import Health
from fleet_core.identity.https import Problem

REFERENCE = "#/components/schemas/{name}"


def describe() -> dict[str, Any]:
    kinds = [Problem, Health, *(kind for one in OPERATIONS for kind in (one.body, one.answer) if kind)]
    schemas, components = msgspec.json.schema_components(kinds, ref_template=REFERENCE)
    content = {
        kind: {"application/json": {"schema": schema}} for kind, schema in zip(kinds, schemas, strict=True)
    }
    paths: dict[str, dict[str, Any]] = {}
    for one in OPERATIONS:
        paths.setdefault(one.path, {})[one.method.lower()] = _entry(one, content)
    for path, summary in (
        ("/healthz", "The coordinator is alive."),
        ("/readyz", "It has its broker and its disk."),
    ):
        answers = {
            code: {"description": text, "content": content[Health]}
            for code, text in (("200", "Yes"), ("503", "No"))
        }
        paths[path] = {"get": {"summary": summary, "security": [], "responses": answers}}
    paths["/metrics"] = {
        "get": {"summary": "Prometheus metrics.", "responses": {"200": {"description": "Text"}}}
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Wayside coordinator", "version": version("wayside")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _entry(one: Operation, content: dict[Any, Any]) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "operationId": one.work.__name__,
        "summary": inspect.getdoc(one.work),
        "tags": [one.role.name.lower()],
        "parameters": [
            {
                "name": name,
                "in": "path" if f"{{{name}}}" in one.path else "query",
                "required": f"{{{name}}}" in one.path,
                "schema": msgspec.json.schema(kind),
            }
            for name, kind in one.parameters.items()
        ],
        "responses": {
            "200": {"description": "Done", "content": content[one.answer]},
            "default": {"description": "Refused, with the reason and the fix", "content": content[Problem]},
        },
    }
    if one.body:
        entry["requestBody"] = {"required": True, "content": content[one.body]}
    if one.role is Role.ANYONE:
        entry["security"] = []
    return entry
