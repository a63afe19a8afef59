"""Generators and criteria by name: a kind is a module, whose `KIND` is a dataclass of options."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from calibrant.errors import InputError

Spec = dict[str, Any]  # `kind`, and that kind's options


def build(package: str, spec: Mapping[str, Any]) -> Any:
    from pydantic import TypeAdapter, ValidationError

    options = dict(spec)
    kinds = [module.name for module in iter_modules(import_module(package).__path__)]
    if (kind := options.pop("kind", None)) not in kinds:
        raise InputError(f"kind must be one of {', '.join(kinds)}")
    made = import_module(f"{package}.{kind}").KIND
    known = [field.name for field in fields(made)]
    if unknown := options.keys() - set(known):
        raise InputError(
            f"{kind} has no option {min(unknown)}; it has: {', '.join(known) or 'none'}"
        )
    try:
        return TypeAdapter(made).validate_python(options)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"{'.'.join(map(str, [kind, *fault['loc']]))}: {cause}") from None


def spec_of(made: Any) -> Spec:
    return {"kind": type(made).__module__.rpartition(".")[2], **asdict(made)}
