"""Checking the shape of what users and agents send."""

import base64
import binascii
from functools import cached_property, reduce
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from chidori_journal.errors import Invalid
from chidori_journal.model.values import child_path


class Shape(BaseModel):
    """A model that refuses unknown keys, so that a typo is an error and not a default."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)

    @classmethod
    def check(cls, value: Any, name: str) -> Self:
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            # Of a union's complaints, the deepest is about the member that was meant.
            problem = max(error.errors(), key=lambda problem: len(problem["loc"]))
            path = reduce(child_path, problem["loc"], name).lstrip(".")
            message = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
            raise Invalid(f"{path}: {message.removeprefix('Value error, ')}") from None


class Bytes(Shape):
    """Binary data, as values carry it."""

    base64: str = Field(alias="$bytes")

    @cached_property
    def data(self) -> bytes:
        return base64.b64decode(self.base64, validate=True)

    @model_validator(mode="after")
    def _decodes(self) -> Self:
        try:
            _ = self.data
        except binascii.Error:
            raise ValueError("it is not base64") from None
        return self
