"""Offering a method or an attribute of one of an object's ``parts`` as its own, with its types."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def method(
    part: str, function: Callable[Concatenate[Any, Arguments], Value]
) -> Callable[Concatenate[Any, Arguments], Value]:
    """Return a method that calls ``function`` on the named part, and has its signature and docstring."""

    @wraps(function)
    def forward(self: Any, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Value:
        return function(getattr(self.parts, part), *arguments, **options)

    return forward


class Attribute(Generic[Value]):
    """Stands for the attribute or property at ``path``, such as ``"project.folder"``."""

    def __init__(self, path: str) -> None:
        self._part, self._name = path.split(".")

    def __get__(self, instance: Any, owner: type) -> Value:
        found: Any = self if instance is None else getattr(getattr(instance.parts, self._part), self._name)
        return found

    def __set__(self, instance: Any, value: Value) -> None:
        setattr(getattr(instance.parts, self._part), self._name, value)
