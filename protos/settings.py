"""The base of every role's settings class."""

from pydantic import BaseModel, ConfigDict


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
