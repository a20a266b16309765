"""What links and families share: they are values, which compare, print and are saved by their parameters."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from glmform.errors import GLMError


class Component:
    """A link or a family. Its parameters are its instance attributes."""

    def _get_parameters(self) -> dict[str, Any]:
        return {
            key: value
            for key, value in vars(self).items()
            if not isinstance(getattr(type(self), key, None), cached_property)
        }

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        return type(other) is type(self) and self._get_parameters() == other._get_parameters()

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        shown = (
            f"{key}={value!r}" for key, value in self._get_parameters().items() if not key.startswith("_")
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def to_dict(self) -> dict[str, Any]:
        """Describe this object for a saved model.

        Returns:
            The class's name and, if they are all strings, numbers or None, its parameters.

        Examples:
            >>> from glmform.links import Power
            >>> Power(0.25).to_dict()["parameters"]
            {'k': 0.25}
        """
        parameters = self._get_parameters()
        plain = all(isinstance(value, str | int | float | None) for value in parameters.values())
        return {
            "class": type(self).__name__,
            "custom": not type(self).__module__.startswith("glmform."),
            "parameters": parameters if plain else None,
        }


def deserialize_component[Kind: Component](
    saved: Mapping[str, Any], kind: type[Kind], known: Iterable[type[Kind]], context: Mapping[str, Any] | None
) -> Kind:
    """The inverse of `to_dict`. Only the `known` classes and the user's `context` are ever consulted."""
    try:
        if saved["custom"]:
            return _deserialize_custom(saved["class"], saved["parameters"], kind, context or {})
        return {cls.__name__: cls for cls in known}[saved["class"]](**saved["parameters"])
    except (KeyError, TypeError) as error:
        raise GLMError(f"The saved {kind.__name__.lower()} cannot be read: {saved!r:.200}.") from error


def _deserialize_custom[Kind: Component](
    name: str, parameters: Mapping[str, Any] | None, kind: type[Kind], context: Mapping[str, Any]
) -> Kind:
    found = context.get(name)
    if isinstance(found, kind):
        return found
    if parameters is not None and isinstance(found, type) and issubclass(found, kind):
        # As pickle does: attributes need not be named like the constructor's arguments.
        restored = object.__new__(found)
        vars(restored).update(parameters)
        return restored
    required = name if parameters is not None else f"{name}(...)"
    raise GLMError(
        f"The model uses your own {kind.__name__.lower()} {name}, and a saved model holds no code. "
        f"Pass context={{{name!r}: {required}}}."
    )


def reset_specialized_methods(cls: type, base: type, method_names: Iterable[str]) -> None:
    """Restore the general methods of `base` in a subclass that redefines the functions they derive from."""
    for name in method_names:
        if name not in vars(cls):
            setattr(cls, name, vars(base)[name])
