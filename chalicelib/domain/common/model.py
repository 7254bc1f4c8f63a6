"""The base classes of all models and stored records, and validators that apply only to user input."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo
from pydantic.alias_generators import to_camel
from pydantic.json_schema import SkipJsonSchema

_SHARED_FIELDS_SET: set[str] = set()


class InputContext(NamedTuple):
    """The pydantic validation context that marks a document as user input."""

    exempt_values: frozenset[str] = frozenset()
    """Strings that violate an input rule, but were stored before that rule existed."""


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        defer_build=True,
        json_schema_serialization_defaults_required=True,
    )

    def model_post_init(self, _: Any, /) -> None:
        # No code reads `model_fields_set`, and a separate set for each model would be half of a queued run's memory.
        object.__setattr__(self, "__pydantic_fields_set__", _SHARED_FIELDS_SET)

    def copy_with(self, **changes: Any) -> Self:
        """Return a copy with the fields in `changes` replaced. Their names are checked, but not their values."""
        fields = self.__dict__ | changes
        if len(fields) != len(self.__dict__):  # Only an unknown name adds a key.
            unknown_names = ", ".join(sorted(changes.keys() - self.__dict__.keys()))
            raise TypeError(f"{type(self).__name__} has no field named {unknown_names}")
        return self._from_fields(fields)

    @classmethod
    def from_model(cls, source: Model, **overrides: Any) -> Self:
        """Copy this class's fields from `source` and `overrides`, which together must supply them all, without
        validation.
        """
        fields = source.__dict__ | overrides
        return cls._from_fields({name: fields[name] for name in cls.__pydantic_fields__})

    @classmethod
    def _from_fields(cls, fields: dict[str, Any]) -> Self:
        """Construct a model from `fields` in a third of the time of `model_copy` or `model_construct`.

        The speed matters because every run is copied several times.
        """
        model, set_attribute = object.__new__(cls), object.__setattr__
        set_attribute(model, "__dict__", fields)
        set_attribute(model, "__pydantic_fields_set__", _SHARED_FIELDS_SET)
        set_attribute(model, "__pydantic_extra__", None)
        set_attribute(model, "__pydantic_private__", None)
        return model

    def to_document(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


class Record(Model):
    """A stored model. The store omits nulls, so an optional field must default to None."""

    version: SkipJsonSchema[str | None] = Field(default=None, exclude=True)
    """The stored version from which this value was read. Copies retain it, and a write is conditional on it."""


def validate_on_input[T](validator: Callable[[T], T]) -> AfterValidator:
    """Apply `validator` to user input but not to stored data, so that a stricter rule never makes old records
    unreadable.
    """

    def validate_input(value: T, info: ValidationInfo) -> T:
        if not isinstance(info.context, InputContext):
            return value
        try:
            return validator(value)
        except ValueError:
            if isinstance(value, str) and value in info.context.exempt_values:
                return value
            raise

    return AfterValidator(validate_input)


def parse_enum_by_value(enum: type[StrEnum]) -> BeforeValidator:
    """Return a validator that lets strict validation accept a member of `enum` by its value."""

    def parse_member(value: Any) -> StrEnum:
        if value not in list(enum):
            raise ValueError(f"is not known; use one of {', '.join(enum)}")
        return enum(value)

    return BeforeValidator(parse_member)
