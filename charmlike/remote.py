"""The members of `charm.thisProxy`, one on each PE."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from charmlike.runtime.chares.chare import Array, Chare
from charmlike.runtime.chares.proxy import Proxy
from charmlike.runtime.errors import CharmlikeError

if TYPE_CHECKING:
    from charmlike.charm import Charm


class CharmMember(Chare):
    charm: "Charm"

    def exit(self, exit_code: int = 0) -> None:
        self.charm.exit(exit_code)

    def myPe(self) -> int:
        return self.charm.myPe()

    def printStats(self) -> None:
        self.charm.printStats()

    def addReducer(self, func: Callable[[list[Any]], Any]) -> None:
        self.charm.addReducer(func)

    def updateGlobals(self, globals_dict: dict[str, Any], module_name: str = "__main__") -> None:
        vars(import_module(module_name)).update(globals_dict)

    def createArray(
        self,
        cls: type[Chare],
        dims: int | Sequence[int] | None = None,
        ndims: int = -1,
        args: Sequence[Any] = (),
        map: Proxy | None = None,
        useAtSync: bool = False,
        cb: Callable[[Proxy], object] | None = None,
    ) -> Proxy:
        proxy = Array(cls, dims, ndims, args, map, useAtSync)
        if cb is not None:
            cb(proxy)
        return proxy

    def exec(self, code: str, module_name: str = "__main__") -> None:
        exec(code, namespace_for_strings(self.charm, module_name))

    rexec = exec

    def eval(self, expression: str, module_name: str = "__main__") -> Any:
        return eval(expression, namespace_for_strings(self.charm, module_name))


CharmMember.__name__ = "charm"  # in profiles and reports


def namespace_for_strings(charm: "Charm", module_name: str) -> dict[str, Any]:
    if not charm.options.remote_exec:
        raise CharmlikeError("exec and eval are off: set charm.options.remote_exec = True before charm.start")
    return vars(import_module(module_name))
