"""The base class for checking the JSON and TOML that users and agents send."""

import base64
import binascii
from functools import cached_property, reduce
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from chidori_journal.errors import Invalid
from chidori_journal.model.values import child_path

# pydantic's own message for the second would name one of our classes.
_PLAINER = {"extra_forbidden": "unknown key", "model_type": "Input should be a valid dictionary"}


class Shape(BaseModel):
    """A strict, immutable pydantic model. It refuses unknown keys, so that a typo is an error and not a default."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)

    @classmethod
    def check(cls, value: Any, name: str) -> Self:
        """Return `value` as this model, or raise `Invalid` with the path of the problem, starting at `name`."""
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            # A union gives an error for each of its members. The deepest is likely to be for the intended one.
            problem = max(error.errors(), key=lambda problem: len(problem["loc"]))
            is_bad_name = problem["loc"][-1:] == ("[key]",)
            path = reduce(child_path, problem["loc"][:-1] if is_bad_name else problem["loc"], name).lstrip(".")
            message = _PLAINER.get(problem["type"], problem["msg"]).removeprefix("Value error, ")
            if is_bad_name:
                message = f"this name is not allowed: {message}"
            raise Invalid(f"{path}: {message}") from None


class Bytes(Shape):
    """Binary data in a JSON value, which is written as `{"$bytes": BASE64}`."""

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
