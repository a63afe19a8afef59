"""What every group of settings has in common, and the settings that all stages share."""

from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator

# A generator or a criterion: its kind with its options, or the kind's name alone.
Spec = Annotated[
    dict[str, Any],
    BeforeValidator(lambda value: {"kind": value} if isinstance(value, str) else value),
]
Name = Annotated[str, Field(min_length=1)]
Share = Annotated[float, Field(gt=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]


class Group(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=()
    )

    @field_validator("*", mode="before")
    @classmethod
    def _words_in_any_case(cls, value: Any, info: ValidationInfo) -> Any:
        annotation, word = cls.model_fields[str(info.field_name)].annotation, str(value).lower()
        if word == "none" and type(None) in get_args(annotation):
            return None
        for kind in (annotation, *get_args(annotation)):
            if get_origin(kind) is Literal and word in get_args(kind):
                return word
        return value


class ComputeSettings(Group):
    device: Literal["auto", "cpu", "cuda"]
    precision: Literal["auto", "float32", "bfloat16"]
    ray: str | None
