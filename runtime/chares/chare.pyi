from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias

from charmlike.runtime.chares.proxy import Proxy
from charmlike.runtime.sync.futures import Future

_Reducer: TypeAlias = Callable[[list[Any]], Any] | None

class Chare:
    thisProxy: Proxy
    thisIndex: Any  # an int in a group, and otherwise a tuple of ints
    def __new__(cls, chare_type: type[Chare], args: Sequence[Any] = (), onPE: SupportsIndex = -1) -> Proxy: ...  # type: ignore[misc]
    def reduce(
        self,
        callback: Callable[..., object] | None,
        data: object = None,
        reducer: _Reducer = None,
        section: Proxy | None = None,
    ) -> None: ...
    def contribute(
        self, data: object, reducer: _Reducer, callback: Callable[..., object] | None, section: Proxy | None = None
    ) -> None: ...
    def allreduce(self, data: object = None, reducer: _Reducer = None, section: Proxy | None = None) -> Future[Any]: ...
    def wait(self, expression: str) -> None: ...
    def ckDestroy(self) -> None: ...
    def migrate(self, toPe: SupportsIndex) -> None: ...
    def migrated(self) -> None: ...
    def setMigratable(self, flag: bool) -> None: ...
    @property
    def migratable(self) -> bool: ...
    def AtSync(self) -> None: ...

class ArrayMap(Chare):
    def procNum(self, index: tuple[int, ...]) -> int: ...

def Group(chare_type: type[Chare], args: Sequence[Any] = (), onPEs: Iterable[SupportsIndex] | None = None) -> Proxy: ...
def Array(
    chare_type: type[Chare],
    dims: SupportsIndex | Sequence[SupportsIndex] | None = None,
    ndims: int = -1,
    args: Sequence[Any] = (),
    map: Proxy | None = None,
    useAtSync: bool = False,
) -> Proxy: ...
