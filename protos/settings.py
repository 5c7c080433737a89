"""The base of every role's settings class."""

from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator


class Settings(BaseModel):
    """One section of the config. The docstring under each field is its help."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _as_people_type(cls, value: Any, info: ValidationInfo) -> Any:
        """Takes a choice in any case, and one value where a list of them is due."""
        kind = cls.model_fields[info.field_name or ""].annotation
        for option in (kind, *get_args(kind)):
            if get_origin(option) is Literal and isinstance(value, str):
                return value.strip().lower()
        if get_origin(kind) is tuple and isinstance(value, str | int | float):
            return (value,)
        return value
