"""The decorators that say how a method is to be run."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

from charmlike.runtime.errors import CharmlikeError

Function = TypeVar("Function", bound=Callable[..., Any])
TAKES_MORE_POSITIONS, TAKES_MORE_KEYWORDS = 0x04, 0x08  # flags of a code object


class Condition(NamedTuple):
    text: str
    test: Callable[..., object]  # takes the method's arguments
    # If it needs `self.attribute == parameter`:
    attribute: str | None
    parameter: str | None
    position: int


def coro(function: Function) -> Function:
    """Let a method or pool function suspend, to wait for a future, a channel or a time."""
    function._charmlike_coro = True  # type: ignore[attr-defined]
    return function


def is_coro(function: object) -> bool:
    return getattr(function, "_charmlike_coro", False)


def when(expression: str) -> Callable[[Function], Function]:
    """Hold each call of a method until the expression, over `self`, the parameters and the globals, is true."""

    def mark(function: Function) -> Function:
        original: Any = function
        while hasattr(original, "__wrapped__"):
            original = original.__wrapped__
        text = expression
        if earlier := condition_of(function):
            text = f"({text}) and ({earlier.text})"
        function._charmlike_when = compile_condition(text, original)  # type: ignore[attr-defined]
        return function

    if not isinstance(expression, str):
        raise CharmlikeError("@when takes its condition as a string, such as @when('self.step == step')")
    return mark


def condition_of(function: object) -> Condition | None:
    return getattr(function, "_charmlike_when", None)


def compile_condition(text: str, method: FunctionType) -> Condition:
    code = method.__code__
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keyword_only = [next(names) for _ in range(code.co_kwonlyargcount)]
    parameters = ["self" if re.search(r"\bself\b", text) else positional[0], *positional[1:]]
    if code.co_flags & TAKES_MORE_POSITIONS:
        parameters.append(f"*{next(names)}")
    elif keyword_only:
        parameters.append("*")
    parameters += keyword_only
    if code.co_flags & TAKES_MORE_KEYWORDS:
        parameters.append(f"**{next(names)}")
    test = eval(compile_test(text, ", ".join(parameters)), method.__globals__)
    test.__defaults__, test.__kwdefaults__ = method.__defaults__, method.__kwdefaults__

    for attribute, parameter in needed_equalities(text):
        if parameter in positional[1:]:
            return Condition(text, test, attribute, parameter, positional.index(parameter) - 1)
    return Condition(text, test, None, None, 0)


def needed_equalities(text: str) -> Iterator[tuple[str, str]]:
    """The attribute and name of each `self.attribute == name` without which the expression is false."""
    import ast  # most programs have no condition

    terms = [ast.parse(f"(\n{text}\n)", mode="eval").body]
    for term in terms:
        match term:
            case ast.BoolOp(ast.And(), parts):
                terms += parts
            case ast.Compare(ast.Attribute(ast.Name("self"), attribute), [ast.Eq()], [ast.Name(name)]):
                yield attribute, name
            case ast.Compare(ast.Name(name), [ast.Eq()], [ast.Attribute(ast.Name("self"), attribute)]):
                yield attribute, name


@lru_cache(maxsize=1024)
def compile_test(text: str, parameters: str) -> Any:
    """Code that evaluates to a function of those parameters."""
    try:
        if not text.strip():
            raise SyntaxError("it is empty")
        return compile(f"lambda {parameters}: (\n{text}\n)", f"<condition {text.strip()!r}>", "eval")
    except SyntaxError as error:
        raise CharmlikeError(f"the condition {text!r} is not a Python expression: {error.msg}") from None
