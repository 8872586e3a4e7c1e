"""Dynamic windows. Each member lists its attached arrays in a table that origins read for themselves."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from charmlike.runtime.errors import WindowBoundsError, WindowError
from charmlike.runtime.rma.block import TABLE_BYTES, TABLE_EXTENT, WORD, table_at
from charmlike.runtime.rma.link import Place
from charmlike.runtime.rma.part import ELEMENT_BITS, MOST_ATTACHED, Part
from charmlike.runtime.rma.region import Region
from charmlike.runtime.rma.site import Site
from charmlike.runtime.rma.store import EXTENT, Extent, Run, array_over, check_exposable, map_bytes

FIELDS = len(Extent._fields)
LAST_SERIAL = (1 << 63 - ELEMENT_BITS) - 1


def table_of(site: Site, part: Part) -> Region:
    return site.control(site.seats[part.rank], TABLE_EXTENT, table_at(len(site.seats)), TABLE_BYTES // WORD.itemsize)


def attached_region(site: Site, part: Part, address: int) -> Region:
    """The array that the address lies in or next to."""
    serial = address >> ELEMENT_BITS
    table, slot = table_of(site, part), serial % MOST_ATTACHED
    if table.array is None:
        entry = np.empty(FIELDS, WORD)
        table.link.get(table.place, slot * FIELDS, None, entry)
        table.link.flush(part.pe)
    else:
        entry = table.array[slot * FIELDS : (slot + 1) * FIELDS]
    extent = Extent(*entry.tolist())
    if serial <= 0 or extent.seal != serial:
        raise WindowBoundsError(f"{part.name} has no array attached at the address {address}")
    shape = (extent.size // site.dtype.itemsize,)
    record = table.place.record - TABLE_EXTENT + table_at(len(site.seats)) + slot * EXTENT.size
    place = Place(part.pe, record, serial, extent.address)
    name = f"the array that {part.name} attached at {serial << ELEMENT_BITS}"
    if table.array is None:
        return Region(name, site.dtype, shape, None, site.link, place)
    array = array_over(shape, site.dtype, *map_bytes(site.registry.store.fd, extent.offset, extent.size))
    part.attached[slot] = Region(name, site.dtype, shape, array, site.link, place, entry.ctypes.data, serial)
    return part.attached[slot]


class Attachments:
    """One member's."""

    def __init__(self, site: Site, part: Part) -> None:
        self.site = site
        table = table_of(site, part).array
        assert table is not None
        self.table = table.reshape(MOST_ATTACHED, FIELDS)
        self.arrays: dict[int, tuple[NDArray[Any], list[Run]]] = {}  # by serial number
        self.serial = 0

    def attach(self, array: NDArray[Any]) -> int:
        check_exposable(array)
        if array.dtype != self.site.dtype:
            raise WindowError(f"an array of {array.dtype} cannot be attached to a window of {self.site.dtype}")
        if array.size >= 1 << ELEMENT_BITS:
            raise WindowError(f"an attached array must have fewer than {1 << ELEMENT_BITS:,} elements")
        if len(self.arrays) == MOST_ATTACHED:
            raise WindowError(f"a member can have {MOST_ATTACHED:,} arrays attached at once; attach fewer, larger ones")
        while True:
            self.serial = self.serial % LAST_SERIAL + 1
            entry = self.table[self.serial % MOST_ATTACHED]
            if not entry[0]:
                break
        offset, runs = self.site.registry.store.expose(array)
        self.arrays[self.serial] = array, runs
        if self.site.link is not None:
            self.site.link.expose(array)
        entry[1:] = offset, array.nbytes, array.ctypes.data
        entry[0] = self.serial
        return self.serial << ELEMENT_BITS

    def detach(self, array: NDArray[Any]) -> None:
        serial = next((serial for serial, (known, _) in self.arrays.items() if known is array), None)
        if serial is None:
            raise WindowError("this array is not attached; detach takes the very object that was given to attach")
        self.table[serial % MOST_ATTACHED] = 0
        if self.site.link is not None:
            self.site.link.conceal(array)
        self.site.registry.store.conceal(self.arrays.pop(serial)[1])

    def detach_all(self) -> None:
        for array, _ in list(self.arrays.values()):
            self.detach(array)
