"""The base class of every table of a scenario, and the numeric types that the tables share."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

Hours = Annotated[float, Field(ge=0, le=2000)]
Minutes = Annotated[float, Field(ge=0, le=100_000)]
# A period of zero would stop the clock.
PeriodMinutes = Annotated[float, Field(ge=1, le=100_000)]
Metres = Annotated[float, Field(ge=0, le=10_000)]
WindKph = Annotated[float, Field(ge=0, le=100)]
# The standard deviation of a logarithm: 0.1 is about 10 %.
Scatter = Annotated[float, Field(ge=0, le=2)]


class Section(BaseModel):
    """A frozen, hashable table that rejects unknown keys. Field descriptions appear in the reference."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _reject_coerced_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        """Pydantic would read `true` as 1, and "5" as 5, which a sweep would then store as text."""
        if type(value) in (bool, str) and cls.model_fields[str(info.field_name)].annotation in (int, float):
            raise ValueError(f"must be a number, got {value!r:.80}")
        return value


def declare_optional(default: Any = None, **options: Any) -> Any:
    """Declare a field that is not serialized at its `default`, so that it changes no stored identity."""
    return Field(default, exclude_if=lambda value: value == default, **options)
