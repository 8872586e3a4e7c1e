"""Bringing each contribution to its seat.

A member's seat is on the PE that it was reached through when the team was formed. A team is formed anew, after moves or
insertions, only when it has no reduction open; until then a member that is elsewhere sends its contributions there.
"""

cimport cython

from charmlike.runtime.chares.collection cimport SINGLES, SPARSE
from charmlike.runtime.chares.proxy cimport PART, WHOLE, Proxy, RemoteMethod, section_proxy, whole_proxy
from charmlike.runtime.codec.arrays cimport PLAIN_ARRAY, are_alike, numpy_kind
from charmlike.runtime.codec.codec cimport is_atom
from charmlike.runtime.codec.writer cimport Writer
from charmlike.runtime.reductions.reducers cimport GATHER, MIN, NOP, SUM, as_combiner
from charmlike.runtime.reductions.team cimport JOIN, Round
from charmlike.runtime.scheduler.message cimport CONTRIBUTION, PARTIAL, header_of
from charmlike.runtime.sync.futures cimport Future

from charmlike.runtime.errors import CharmlikeError

cdef enum:
    FEW_SECTIONS = 100


@cython.final
cdef class Teams(Handler):
    def __cinit__(self, Directory directory):
        self.directory = directory
        self.post = directory.post
        self.table = IdTable()
        self.of_sections = {}
        self.allowance = FEW_SECTIONS
        directory.teams = self
        directory.scheduler.mailbox.register(PARTIAL, self)
        directory.scheduler.mailbox.register(CONTRIBUTION, self)

    cdef int contribute(
        self, Element element, object data, object reducer, object callback, object section, bint waits
    ) except -1:
        cdef Combiner combiner = as_combiner(reducer)
        if not (isinstance(callback, Future) or type(callback) is RemoteMethod or callback is None):
            raise CharmlikeError(
                f"a reduction's callback must be a future or a proxy's method, such as self.thisProxy[0].done, "
                f"not {callback!r:.80}"
            )
        if section is not None:
            section = self.checked_section(element, section)
        if combiner.pre is not None:
            data = combiner.pre(data, element.chare)
        cdef bint needs_no_copy = section is None and is_folded_at_once(self, element, combiner, data)
        value = data if needs_no_copy else combiner.capture(data, self.post.codec)
        if combiner.operation == GATHER:
            value = [(element.order_key(section is not None and len(section.collections) > 1), value[0])]
        self.post.begin_turn()
        try:
            return self.submit(element, value, combiner, callback, section, waits)
        finally:
            self.post.end_turn()

    cdef object checked_section(self, Element element, object proxy):
        """The section to reduce over, or None for the element's whole collection."""
        cdef Team team
        if type(proxy) is Proxy and (<Proxy>proxy).reach == PART:
            section = (<Proxy>proxy).section
            team = <Team>self.table.get(section.id)
            if team is not None and team.rank_of(element.collection.id, element.slot) >= 0:
                return section
            if section.has(element.collection, element.slot):
                return section
        elif type(proxy) is Proxy and (<Proxy>proxy).reach == WHOLE:
            if (<Proxy>proxy).collection.id == element.collection.id:
                return None
        raise CharmlikeError(f"{element} cannot reduce over {proxy!r}, as it is not a member")

    cdef int submit(
        self, Element element, object value, Combiner reducer, object callback, object section, bint waits
    ) except -1:
        cdef Collection collection = element.collection
        cdef uint64_t id = collection.id if section is None else section.id
        cdef Team team
        if section is None and collection.form == SINGLES:
            if callback is not None:
                callback() if reducer.operation == NOP else callback(reducer.finish(value))
            return 0
        if section is None and not element.counted:
            element.unseated = element.unseated or []
            element.unseated.append((value, reducer, callback, waits))
            return 0
        if element.unseated is not None:
            self.catch_up(element)

        cdef int pe = self.post.pe
        if element.seats is not None and id in element.seats:
            pe = element.seats[id]
        elif section is not None:
            pe = collection.route(element.slot)
        cdef Writer writer
        if pe != self.post.pe:
            writer = self.post.compose(CONTRIBUTION, 0, element.slot)
            writer.write_value((
                whole_proxy(collection), None if section is None else section_proxy(section),
                value, reducer, callback, waits,
            ))
            return self.post.send(writer, pe)
        if section is not None:
            team = self.of_section(section)
            return team.contribute(team.rank_of(collection.id, element.slot), value, reducer, callback, waits)
        team = self.of_collection(collection)
        if element.rank < 0:
            element.rank = team.rank_of(id, element.slot)
        return team.contribute(element.rank, value, reducer, callback, waits)

    def catch_up(self, Element element):
        """Send what it contributed before it was counted."""
        if element.counted:
            contributions, element.unseated = element.unseated, None
            self.post.begin_turn()
            try:
                for value, reducer, callback, waits in contributions or ():
                    self.submit(element, value, reducer, callback, None, waits)
            finally:
                self.post.end_turn()

    cpdef Team of_collection(self, Collection collection):
        """None if it has no seats here."""
        team = self.table.get(collection.id)
        if team is not None or not collection.seats or collection.destroyed:
            return <Team>team
        return self.form(collection.id, collection, [(collection, collection.seats)], collection.seat_pes)

    cpdef Team of_section(self, object section, int told_by=-1):
        cdef Team team = self.table.get(section.id)
        cdef Writer writer
        if team is not None:
            return team
        team = self.of_sections[section.id] = self.form(section.id, section, section.local_parts(), section.pes())
        # Nothing tells when a section is last used. A cut disbands the idle teams, and those in use are formed again.
        if team.parent < 0 and not section.has_had_team:
            self.allowance -= 1
            if not self.allowance:
                self.allowance = max(FEW_SECTIONS, len(self.of_sections) // 2)
                self.request_tidying()
        section.has_had_team = True
        # A PE whose members were all destroyed would otherwise never hear of the section, nor say that it has none.
        writer = self.post.compose(PARTIAL, section.id, 0)
        header_of(writer).method = JOIN
        writer.write_value(section_proxy(section))
        self.post.send_to_each(writer, [pe for pe in (team.parent, *team.children) if pe not in (-1, told_by)])
        cdef Collection collection
        for collection, slots in team.parts:
            for slot in slots:
                if is_destroyed(collection, slot):
                    team.vacate(team.rank_of(collection.id, slot))
        return team

    cdef Team form(self, uint64_t id, object owner, list parts, object pes):
        cdef Team team = Team(self.post, id, owner, parts, pes)
        self.table.put(id, team)
        return team

    def withdraw(self, Element element):
        """Give up the seats of an element that is being destroyed."""
        cdef Collection collection = element.collection
        cdef Writer writer
        self.catch_up(element)
        if element.unseated:
            raise CharmlikeError(f"{element} cannot be destroyed before ckDoneInserting, as it has contributed")
        self.post.begin_turn()
        try:
            self.vacate(collection, element.slot)
        finally:
            self.post.end_turn()
        if element.seats is not None or collection.form == SPARSE:
            elsewhere = {collection.route(element.slot), *(element.seats or {}).values()} - {self.post.pe}
            writer = self.post.compose(CONTRIBUTION, 0, element.slot)
            writer.write_value((whole_proxy(collection),))
            self.post.send_to_each(writer, elsewhere)

    cdef int vacate(self, Collection collection, uint64_t slot) except -1:
        cdef Team team = self.of_collection(collection)
        if team is None and not self.of_sections:
            return 0
        for team in (team, *self.of_sections.values()):
            rank = -1 if team is None else team.rank_of(collection.id, slot)
            if rank >= 0:
                team.vacate(rank)
        return 0

    def condemn(self, Collection collection):
        """Drop a collection's team once its members are gone and its last reduction is done."""
        cdef Team team = self.of_collection(collection)
        if team is not None:
            team.on_end = self.disband
            self.post.begin_turn()
            try:
                team.advance(True)
            finally:
                self.post.end_turn()

    def disband(self, Team team):
        self.table.remove(team.id)
        self.of_sections.pop(team.id, None)

    cdef int handle(self, Message message) except -1:
        self.post.begin_turn()
        try:
            return self.receive(message)
        finally:
            self.post.end_turn()

    cdef int receive(self, Message message) except -1:
        cdef Collection collection
        cdef Team team
        if message.header.kind == CONTRIBUTION:
            proxy, *contribution = message.read_value()
            collection = (<Proxy>proxy).collection
            if not contribution:
                collection.away.pop(message.header.slot, None)
                return self.vacate(collection, message.header.slot)
            section, value, reducer, callback, waits = contribution
            team = self.of_collection(collection) if section is None else self.of_section((<Proxy>section).section)
            return team.contribute(team.rank_of(collection.id, message.header.slot), value, reducer, callback, waits)

        team = <Team>self.table.get(message.header.target)
        if message.header.method == JOIN:
            section = (<Proxy>message.read_value()).section
            if section.awaits_creation():
                return self.directory.scheduler.mailbox.stall(message)
            self.of_section(section, message.source)
            return 0
        if team is None:
            collection = self.directory.collections.get(message.header.target)
            if self.directory.awaits_creation(message.header.target):
                return self.directory.scheduler.mailbox.stall(message)
            team = None if collection is None else self.of_collection(collection)
            if team is None:
                return 0  # an answer to members that have all been destroyed
        try:
            return team.receive(message)
        except Exception as error:
            error.add_note(f"In a reduction over {getattr(team.owner, 'name', team.owner)}")
            raise


cdef inline bint is_folded_at_once(Teams teams, Element element, Combiner reducer, object data) except -1:
    """Whether it is an array that will go straight into a total like itself."""
    if is_atom(data) or not SUM <= reducer.operation <= MIN or teams.post.turn_holder or teams.post.gate is not None:
        return False
    if element.rank < 0 or not element.counted or element.seats is not None or element.unseated is not None:
        return False
    cdef Team team = <Team>teams.table.get(element.collection.id)
    cdef Round round = None if team is None else <Round>team.rounds.get(team.counts[element.rank])
    if round is None or round.folded != element.rank:
        return False
    return are_alike(round.total, data) and numpy_kind(data) == PLAIN_ARRAY


cdef bint is_destroyed(Collection collection, uint64_t slot) except -1:
    if collection.elements.get(slot) is not None or slot in collection.away or collection.awaits(slot):
        return False
    return collection.form != SPARSE or collection.sealed or collection.destroyed
