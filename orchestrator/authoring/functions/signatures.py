"""Reads a function's parameters and annotations, and calls it as its caller wrote the call."""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from inspect import Parameter
from types import SimpleNamespace
from typing import Any, get_type_hints

from orchestrator.authoring.functions.wrappers import innermost, supplied_by, wrappers
from orchestrator.authoring.payloads.codec import codec_of
from orchestrator.authoring.references.pending import has_pending
from orchestrator.model.errors import DefinitionError, Invalid
from orchestrator.model.failure import Failure

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def signature_of(fn: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    """Return a signature whose annotations may name what is not defined yet."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(fn, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)
    return inspect.signature(fn, follow_wrapped=follow_wrapped)


class Signature:
    """The parameters that a caller fills. Those that the engine or a decorator supplies are left out."""

    def __init__(self, fn: Callable[..., Any], owner: str, skip: int = 0) -> None:
        self._fn, self._owner = fn, owner
        self._annotations: dict[str, Any] = {}
        around = wrappers(fn)
        self.decorated = bool(around)
        self.may_inject = False
        """Whether a decorator may supply any argument. If so, none is known to be required."""
        parameters = list(signature_of(fn).parameters.values())
        for wrapper in reversed(around):
            parameters = self._outside(wrapper, parameters)
        self.first = parameters[0] if parameters else None
        self.declared = {parameter.name: parameter for parameter in parameters[skip:]}
        needed = [p for p in self.declared.values() if p.default is p.empty and p.kind not in _VARIADIC]
        self.required = [] if self.may_inject else [p.name for p in needed]
        self._plain = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in self.declared.values())

    def _outside(self, wrapper: Callable[..., Any], inside: list[Parameter]) -> list[Parameter]:
        """Return the parameters that a wrapper offers, given those of the function inside it."""
        names = {parameter.name for parameter in inside}
        own = list(signature_of(wrapper, False).parameters.values()) if inspect.isfunction(wrapper) else []
        if getattr(wrapper, "__signature__", None):
            return list(signature_of(wrapper).parameters.values())
        added = [p for p in own if p.name not in names and (p.kind is p.KEYWORD_ONLY or p.default is not p.empty)]
        if inspect.isfunction(wrapper) and all(
            p in added or (p.name in names and p.kind not in _VARIADIC) for p in own
        ):
            return own
        if supplied := supplied_by(wrapper):
            leading = [p for p in inside if p.kind in _POSITIONAL][: supplied.leading]
            inside = [p for p in inside[len(leading) :] if p.name not in supplied.keywords]
        else:
            self.may_inject = True
        return sorted([*inside, *(p.replace(kind=p.KEYWORD_ONLY) for p in added)], key=lambda p: p.kind)

    @cached_property
    def _written(self) -> dict[str, Any]:
        """Return the annotations as they are written.

        They are read at the first use, when the module has been loaded.
        """
        signature = signature_of(self._fn)
        written = {name: parameter.annotation for name, parameter in signature.parameters.items()}
        return {**written, "return": signature.return_annotation}

    def _hint(self, name: str, known: Mapping[str, Any]) -> Any:
        written, fn = self._written.get(name, Parameter.empty), innermost(self._fn)
        if written is Parameter.empty:
            return Any
        scope = getattr(fn, "__globals__", None) or getattr(sys.modules.get(fn.__module__), "__dict__", {})
        extra = {key: value for key, value in known.items() if key not in scope}
        extra |= {variable.__name__: variable for variable in getattr(fn, "__type_params__", ())}
        try:
            holder = SimpleNamespace(__annotations__={name: written})
            return get_type_hints(holder, scope, extra, include_extras=True)[name]
        except NameError as error:
            raise DefinitionError(
                f"The annotations of {self._owner!r} must be readable at run time where a value is stored, "
                f"but {error}. Import it outside `if TYPE_CHECKING`."
            ) from None

    def returns(self, **known: Any) -> Any:
        """Return the return annotation.

        It may use the `known` names although they are imported only for type checkers.
        """
        return self._hint("return", known)

    def annotation(self, name: str) -> Any:
        """Each is evaluated once, because a graph asks for it at every start."""
        if name not in self._annotations:
            self._annotations[name] = self._evaluated(name)
        return self._annotations[name]

    def _evaluated(self, name: str) -> Any:
        hint, kind = self._hint(name, {}), self.declared[name].kind
        if kind is Parameter.VAR_POSITIONAL:
            return tuple[hint, ...]  # type: ignore[valid-type]
        return dict[str, hint] if kind is Parameter.VAR_KEYWORD else hint  # type: ignore[valid-type]

    @cached_property
    def _unstored(self) -> dict[str, str]:
        """Return the parameters that cannot be stored and need not be, such as a database session, each with the
        reason.
        """
        reasons = {}
        for name, parameter in self.declared.items():
            if self.may_inject or parameter.default is not parameter.empty:
                try:
                    _ = codec_of(self.annotation(name)).adapter
                except DefinitionError as error:
                    reasons[name] = str(error)
        return reasons

    @cached_property
    def names(self) -> list[str]:
        """Return the parameters whose arguments are stored."""
        return [name for name in self.declared if name not in self._unstored]

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.Signature([self.declared[name] for name in self.names])

    @cached_property
    def _callable_as(self) -> inspect.Signature:
        return self._signature if self.may_inject else inspect.Signature(list(self.declared.values()))

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Mapping[str, Any]:
        """Return a call's arguments by name."""
        if self._plain and not kwargs and len(args) == len(self.names) == len(self.declared):
            return dict(zip(self.names, args, strict=False))
        try:
            values = (
                self._aligned(args, kwargs) if self.may_inject else self._callable_as.bind(*args, **kwargs).arguments
            )
        except TypeError as error:
            hint = " It cannot be a method: make it a plain function." if self.names[:1] == ["self"] else ""
            hint += "".join(f" It takes no {name!r} from a caller. {why}" for name, why in self._unstored.items())
            raise Invalid(f"{self._owner}() was called wrongly: {error}.{hint}") from None
        for name in values.keys() & self._unstored:
            raise DefinitionError(self._unstored[name], name)
        return values

    def _aligned(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """A decorator may fill the first parameters, so the arguments go to the ones whose types they fit best."""
        parameters = list(self._signature.parameters.values())
        choices = [self._signature.bind_partial(*args, **kwargs).arguments]
        for filled, parameter in enumerate(parameters if args else (), 1):
            if parameter.kind not in _POSITIONAL or parameter.default is not parameter.empty:
                break
            with suppress(TypeError):
                choices.append(inspect.Signature(parameters[filled:]).bind(*args, **kwargs).arguments)
        return choices[0] if len(choices) == 1 else min(choices, key=self._misfit)

    def _misfit(self, values: Mapping[str, Any]) -> tuple[int, int]:
        """Return how many values are not of their parameter's type, and how many have no type to be checked by."""
        wrong = untyped = 0
        for name, value in values.items():
            annotation = self.annotation(name)
            untyped += annotation is Any
            try:
                if not has_pending(value):
                    codec_of(annotation).adapter.validate_python(value, strict=True)
            except ValueError:
                wrong += 1
        return wrong, untyped

    def may_be_supplied(self, name: str) -> bool:
        """Return whether a decorator may fill this parameter, as with `session=None`.

        Its default must then not be passed.
        """
        return self.may_inject and self.declared[name].default is None

    def lacked_an_argument(self, failure: Failure) -> bool:
        """Return whether the function never began, because an argument that was left to its decorators did not come."""
        name = getattr(innermost(self._fn), "__qualname__", "")
        return self.may_inject and failure.type == "TypeError" and failure.message.startswith(f"{name}() missing ")

    def call(self, fn: Callable[..., Any], values: dict[str, Any], *first: object, positional: int | None = 0) -> Any:
        """Pass the first `positional` values by position and the others by keyword, as the caller did.

        None stands for a call that nobody wrote, such as one from JSON. It passes required arguments by position.
        """
        if self._plain and positional == 0:
            return fn(*first, **values)
        args = list(first)
        kwargs: dict[str, Any] = {}
        parameters = self._callable_as.parameters.values()
        spread = any(p.kind is p.VAR_POSITIONAL and values.get(p.name) for p in parameters)
        gap = False
        for parameter in parameters:
            name, kind, optional = parameter.name, parameter.kind, parameter.default is not parameter.empty
            must = kind is Parameter.POSITIONAL_ONLY or (spread and kind in _POSITIONAL)
            if name not in values:
                args += [parameter.default] * (must and optional)
                gap = True
            elif kind is Parameter.VAR_POSITIONAL:
                args += values[name]
            elif kind is Parameter.VAR_KEYWORD:
                kwargs |= values[name]
            else:
                wanted = not (gap or optional) if positional is None else len(args) - len(first) < positional
                if must or (wanted and kind in _POSITIONAL):
                    args.append(values[name])
                else:
                    kwargs[name] = values[name]
        return fn(*args, **kwargs)
