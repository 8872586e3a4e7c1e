from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeAlias

from charmlike.runtime.codec.codec import Codec
from charmlike.runtime.codec.reader import Decoder
from charmlike.runtime.codec.writer import Encodable

_Custom: TypeAlias = tuple[Callable[[list[Any]], Any], Callable[[Any, Any], Any] | None, Callable[[Any], Any] | None]

class Combiner(Encodable):
    name: str
    def __call__(self, values: list[Any]) -> Any: ...

class _WithAddedReducers(type):
    def __getattr__(cls, name: str) -> Combiner: ...

class Reducer(metaclass=_WithAddedReducers):
    nop: ClassVar[Combiner]
    sum: ClassVar[Combiner]
    product: ClassVar[Combiner]
    max: ClassVar[Combiner]
    min: ClassVar[Combiner]
    logical_and: ClassVar[Combiner]
    logical_or: ClassVar[Combiner]
    logical_xor: ClassVar[Combiner]
    gather: ClassVar[Combiner]
    @staticmethod
    def addReducer(
        func: Callable[[list[Any]], Any],
        pre: Callable[[Any, Any], Any] | None = None,
        post: Callable[[Any], Any] | None = None,
    ) -> None: ...

class ReducerDecoder(Decoder):
    def __init__(self, codec: Codec) -> None: ...

def custom_reducers() -> list[_Custom]: ...
def install_reducers(reducers: Iterable[_Custom]) -> None: ...
