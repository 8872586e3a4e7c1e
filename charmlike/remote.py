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

    def __init__(self) -> None:
        self.updated: set[tuple[str, str]] = set()

    def _saved_state(self) -> dict[tuple[str, str], Any]:
        """A restart skips the entry, so a checkpoint holds the globals that the program spread."""
        names = {(module, name): vars(import_module(module)) for module, name in self.updated}
        return {key: namespace[key[1]] for key, namespace in names.items() if key[1] in namespace}

    def _restore_state(self, values: dict[tuple[str, str], Any]) -> None:
        for (module, name), value in values.items():
            self.updateGlobals({name: value}, module)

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
        self.updated.update((module_name, name) for name in globals_dict)

    def LBTurnInstrumentOn(self) -> None:
        self.charm.LBTurnInstrumentOn()

    def LBTurnInstrumentOff(self) -> None:
        self.charm.LBTurnInstrumentOff()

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
