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
    return site.control(part.rank, TABLE_EXTENT, table_at(len(site.seats)), TABLE_BYTES // WORD.itemsize)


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
    if table.array is None:
        return region_for(site, part, extent, None, 0)
    size = extent.size // site.dtype.itemsize
    array = array_over(size, site.dtype, *map_bytes(site.registry.store.fd, extent.offset, extent.size))
    part.attached[slot] = region_for(site, part, extent, array, entry.ctypes.data)
    return part.attached[slot]


def region_for(site: Site, part: Part, extent: Extent, array: NDArray[Any] | None, entry_address: int) -> Region:
    serial = extent.seal
    record = site.record_of(part.rank) + table_at(len(site.seats)) + serial % MOST_ATTACHED * EXTENT.size
    name = f"the array that {part.name} attached at {serial << ELEMENT_BITS}"
    shape, place = (extent.size // site.dtype.itemsize,), Place(part.pe, record, serial, extent.address)
    return Region(name, site.dtype, shape, array, site.link, place, entry_address, serial)


class Attachments:
    """One member's."""

    def __init__(self, site: Site, part: Part) -> None:
        self.site = site
        self.part = part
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
            slot = self.serial % MOST_ATTACHED
            entry = self.table[slot]
            if not entry[0]:
                break
        store = self.site.registry.store
        offset, runs = store.expose(array)
        if self.site.link is not None:
            try:
                self.site.link.expose(array)
            except WindowError:
                store.conceal(runs)
                raise
        self.arrays[self.serial] = array, runs
        extent = Extent(self.serial, offset, array.nbytes, array.ctypes.data)
        entry[1:] = extent[1:]
        entry[0] = self.serial
        # Through a second mapping, this PE could not tell that its data overlaps the target.
        own = np.ndarray(array.size, array.dtype, array)
        self.part.attached[slot] = region_for(self.site, self.part, extent, own, entry.ctypes.data)
        return self.serial << ELEMENT_BITS

    def detach(self, array: NDArray[Any]) -> None:
        serial = next((serial for serial, (known, _) in self.arrays.items() if known is array), None)
        if serial is None:
            raise WindowError("this array is not attached; detach takes the very object that was given to attach")
        self.table[serial % MOST_ATTACHED] = 0
        del self.part.attached[serial % MOST_ATTACHED]
        if self.site.link is not None:
            self.site.link.conceal(array)
        self.site.registry.store.conceal(self.arrays.pop(serial)[1])

    def detach_all(self) -> None:
        for array, _ in list(self.arrays.values()):
            self.detach(array)
