"""`Part`, the base of all configurable objects, with argument checks and serialisation to plain descriptions.

A description is what a recipe holds: `{"class_path": "lit_seq.LSTM", "init_args": {"dim": 200}}`.
"""

import contextlib
import functools
import inspect
import itertools
import math
import numbers
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

import lit_seq
from lit_seq.errors import UserError, require

Description = dict[str, Any]
T = TypeVar("T")
P = TypeVar("P", bound="Part")
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Range:
    """The finite numbers that a setting may take, as in `beam: Annotated[int, Range(ge=1, le=1000)]`."""

    gt: float | None = None
    ge: float | None = None
    lt: float | None = None
    le: float | None = None

    def __contains__(self, value: Any) -> bool:
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            return False
        return all(bound is None or getattr(operator, name)(value, bound) for name, bound in vars(self).items())

    def __repr__(self) -> str:
        words = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
        return " and ".join(f"{words[name]} {bound:,}" for name, bound in vars(self).items() if bound is not None)


Positive = Annotated[T, Range(gt=0)]
NonNegative = Annotated[T, Range(ge=0)]
Fraction = Annotated[float, Range(ge=0, lt=1)]


def check_setting(name: str, value: Any, annotation: Any) -> None:
    """Refuse a value outside its annotation's `Range` or `Literal`, or that is not the kind of `Part` asked for."""
    origin = get_origin(annotation)
    inner = get_args(annotation)
    if origin in (Union, UnionType):
        options = [option for option in inner if option is not NoneType]
        if len(options) == 1 and value is not None:
            check_setting(name, value, options[0])
    elif origin is Annotated:
        for allowed in inner[1:]:
            require(not isinstance(allowed, Range) or value in allowed, f"{name} must be {allowed}, but is {value!r}.")
    elif origin is Literal:
        require(value in inner, f"{name} must be one of {', '.join(map(str, inner))}, but is {value!r}.")
    elif origin in (list, tuple, Sequence) and inner and isinstance(value, list | tuple):
        for item, kind in zip(value, itertools.cycle(kind for kind in inner if kind is not ...)):
            check_setting(name, item, kind)
    elif isinstance(annotation, type) and issubclass(annotation, Part) and not isinstance(value, annotation):
        raise UserError(f"{name} must be a {public_name(annotation)}, but is a {type(value).__name__}.")


def check_arguments(bound: inspect.BoundArguments) -> None:
    """Apply `check_setting` to each argument of a call that is not left at its default."""
    for name, value in bound.arguments.items():
        if value is not (parameter := bound.signature.parameters[name]).default:
            check_setting(name, value, parameter.annotation)


def checked(function: F) -> F:
    """Decorate a function, or a class that is not a `Part`, to check its arguments against their annotations."""
    if isinstance(function, type):
        function.__init__ = checked(function.__init__)  # type: ignore[misc]
        return function
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        check_arguments(signature.bind(*args, **kwargs))
        return function(*args, **kwargs)

    return cast(F, call)


class Part:
    """The base of configurable objects. It records its constructor's arguments, so that a checkpoint can rebuild it.

    Arguments are plain values, parts, or lists of these. A `class_path`/`init_args` dict may stand in for a part.
    An argument that the constructor keeps under its own name may be assigned later, as in `model.optimizer.lr = 1e-4`.

    Attributes:
        may_change_on_resume: The settings that a resumed run may change. All three tuples extend the base classes'.
        may_change_on_fine_tuning: Further settings of a network, embeddings or head that fine-tuning may change.
        only_for_new_weights: The settings of weight initialisation. Fine-tuning refuses to change them.
    """

    may_change_on_resume: tuple[str, ...] = ("dropout",)
    may_change_on_fine_tuning: tuple[str, ...] = ()
    only_for_new_weights: tuple[str, ...] = ()
    _fixed: tuple[str, ...] = ()  # the settings that cannot be assigned once there are weights
    _is_derived = False  # whether a model derives this part from its other settings, so that it is not recorded
    _arguments: dict[str, Any]
    _known_attributes: dict[str, Any] | None = None  # a snapshot, from which `describe` detects later assignments

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__init__" in vars(cls):
            cls.__init__ = _recording(cls.__init__)  # type: ignore[method-assign]

    def describe(self) -> Description:
        """Return the `class_path` and `init_args` as plain values. Raise if an assigned setting cannot take effect."""
        is_recorded = hasattr(type(self).__init__, "__wrapped__")
        if is_recorded and (known := self._known_attributes) is not None:
            for name, value in _attributes(self).items():
                if name not in known or value != known[name]:
                    _record_assignment(self, name, value, known)
        return {"class_path": public_name(type(self)), "init_args": plain(self._arguments, "") if is_recorded else {}}


def _recording(init: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(init)

    @functools.wraps(init)
    def record(self: Part, *args: Any, **kwargs: Any) -> None:
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        settings: dict[str, Any] = {}
        for name, value in list(bound.arguments.items())[1:]:
            bound.arguments[name] = value = build(value)
            settings |= value if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD else {name: value}
        is_outermost = "_arguments" not in vars(self)  # the constructor that the user called
        if is_outermost:
            owner = type(self).__name__
            self._arguments = {name: _copy(value, f"{owner}'s {name}") for name, value in settings.items()}
        check_arguments(bound)
        init(*bound.args, **bound.kwargs)
        if is_outermost:
            self._known_attributes = _attributes(self)

    return record


def _attributes(part: Part) -> dict[str, Any]:
    """Snapshot the attributes that are named after an argument. Skip those that are not serialisable, like layers."""
    attributes = vars(part) | vars(part).get("_modules", {})
    snapshot = {}
    for name in part._arguments:
        if name in attributes and not getattr(attributes[name], "_is_derived", False):
            with contextlib.suppress(UserError):
                snapshot[name] = _copy(attributes[name], name)
    return snapshot


def _record_assignment(part: Part, name: str, value: Any, known: dict[str, Any]) -> None:
    from lit_seq.seeds import forked_rng  # a tokenizer is a part, and must load without torch

    kind = type(part)
    refusal = f"This {kind.__name__} cannot change its {name}. Make a new one with it."
    if name not in known or part._arguments[name] not in (None, known[name]):  # the constructor did not keep it
        is_ours = any(is_public(base) and name in inspect.signature(base).parameters for base in kind.__mro__)
        require(not is_ours, refusal)  # a user's class may use the name for something else
        return
    require(name not in part._fixed or not list(part.parameters()), refusal)  # type: ignore[attr-defined]
    arguments = part._arguments | {name: value}
    if is_public(kind):
        with forked_rng():
            kind(**arguments)  # the constructor validates the new value
    elif parameter := inspect.signature(kind).parameters.get(name):
        check_setting(name, value, parameter.annotation)
    part._arguments = arguments
    part._known_attributes = (part._known_attributes or {}) | {name: value}


def _copy(value: Any, name: str) -> Any:
    """Return a plain copy of a setting, but keep the parts in it, whose own settings may still change."""
    if isinstance(value, list | tuple):
        return [_copy(item, name) for item in value]
    return value if isinstance(value, Part) else plain(value, name)


def plain(value: Any, name: str) -> Any:
    """Return the setting `name` as values that a checkpoint can hold."""
    if isinstance(value, Part):
        return value.describe()
    if isinstance(value, list | tuple):
        return [plain(item, name) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item, name) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value).__module__ == "numpy":
        return value.tolist()
    require(
        value is None or type(value) in (bool, int, float, str),
        f"{name} is a {type(value).__name__}, which a checkpoint cannot describe. Pass a plain value or a Part. "
        "For torch's optimizers and schedulers, see lit_seq.TorchOptimizer and TorchSchedule.",
    )
    return value


def default(kind: type[P], **arguments: Any) -> P:
    """Return a description to use as a default argument, so that each call builds a fresh `kind(**arguments)`."""
    return cast(P, {"class_path": public_name(kind), "init_args": arguments})


def is_public(kind: type) -> bool:
    """Whether `lit_seq` exports this class."""
    return kind.__module__.startswith("lit_seq.") and kind.__name__ in lit_seq.__all__


def public_name(kind: type) -> str:
    """Return `lit_seq.Name` for our exported classes, so that their files can move, and the full path for others."""
    return f"lit_seq.{kind.__name__}" if is_public(kind) else f"{kind.__module__}.{kind.__qualname__}"


def build(value: Any) -> Any:
    """Return `value` with each description in it replaced by the part that it describes."""
    if isinstance(value, Mapping) and "class_path" in value:
        kind = find_class(value["class_path"])
        arguments = value.get("init_args") or {}
        try:
            inspect.signature(kind.__init__).bind(None, **arguments)
        except TypeError as error:
            raise UserError(f"{value['class_path']} {error}. Check the name, or upgrade lit_seq.") from None
        return kind(**arguments)
    if type(value) in (list, tuple):
        return type(value)(build(item) for item in value)
    if type(value) is dict:
        return {key: build(item) for key, item in value.items()}
    return value


def find_class(name: str) -> type[Part]:
    """Find a `Part` class by name among those already imported, so that a checkpoint cannot trigger an import."""
    module, _, short = name.rpartition(".")
    if module == "lit_seq" and short in lit_seq.__all__:
        getattr(lit_seq, short)
    matches = [kind for kind in subclasses(Part) if public_name(kind) == name]
    require(module, f"The class {name} needs its module's name too, as in lit_seq.{name}.")
    cure = "Upgrade lit_seq." if module == "lit_seq" else f"Import its module first, or pass --import {module}."
    require(matches, f"The class {name} is not known. {cure}")
    return matches[-1]  # a notebook may have defined it more than once


def classes_in(value: Any, name: str) -> Iterator[tuple[str, type[Part]]]:
    """Yield the dotted name and the class of each part that is described in `value`, at any depth."""
    if isinstance(value, Mapping) and "class_path" in value:
        yield name, find_class(value["class_path"])
        yield from classes_in(value.get("init_args"), name)
    elif isinstance(value, Mapping | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from classes_in(item, f"{name}.{key}")


def subclasses(kind: type[T]) -> Iterator[type[T]]:
    """Yield all the classes that are derived from `kind` and have been imported."""
    for child in kind.__subclasses__():
        yield child
        yield from subclasses(child)


def differences(old: Any, new: Any, name: str) -> dict[str, tuple[Any, Any]]:
    """Map the dotted name of each setting that both sides have, and that differs, to its old and new value."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        if old.get("class_path") != new.get("class_path"):
            return {name: (old.get("class_path"), new.get("class_path"))}
        pairs = [(old[key], new[key], name if key == "init_args" else f"{name}.{key}") for key in old if key in new]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = [(before, after, f"{name}.{index}") for index, (before, after) in enumerate(zip(old, new, strict=True))]
    else:
        return {} if old == new else {name: (old, new)}
    return {key: change for pair in pairs for key, change in differences(*pair).items()}


def list_changes(changes: Mapping[str, tuple[Any, Any]]) -> str:
    """Format the result of `differences` for a message."""
    return "; ".join(f"{name} was {old} and is now {new}" for name, (old, new) in changes.items())
