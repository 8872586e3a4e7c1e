"""What the runtime knows about a chare class and its methods. Ids come from names, so nothing needs registering."""

cimport cython
from cpython.pyport cimport PY_SSIZE_T_MAX

import sys
from types import FunctionType

from charmlike.runtime.chares.marks import TAKES_MORE_KEYWORDS, TAKES_MORE_POSITIONS, condition_of, is_coro
from charmlike.runtime.codec.definitions import is_everywhere
from charmlike.runtime.errors import ArgumentError, CharmlikeError, UnknownMethodError, suggestion

RESERVED = frozenset({"wait", "contribute", "reduce", "allreduce", "AtSync", "migrate", "setMigratable", "ckDestroy"})
LOCAL_ONLY = frozenset({"wait", "contribute", "reduce", "allreduce", "migrated"})
RUNS_LATER = 0x80 | 0x200  # the code flags of `async def`


cpdef uint64_t name_hash(str name) except? 0:
    """FNV-1a, which unlike `hash` is the same in every process."""
    cdef uint64_t total = 0xCBF29CE484222325ULL
    cdef Py_UCS4 character
    for character in name:
        total = (total ^ <uint64_t>character) * 0x100000001B3ULL
    return total ^ total >> 32


def validate(cls, base):
    if not (isinstance(cls, type) and issubclass(cls, base)) or cls is base:
        raise CharmlikeError(f"{cls!r} is not a chare class: it must derive from Chare")
    for name in RESERVED:
        if getattr(cls, name) is not getattr(base, name):
            raise CharmlikeError(f"{cls.__name__} redefines {name}, which belongs to Chare; give it another name")
    for name, member in members_of(cls).items():
        if isinstance(member, FunctionType) and not name.startswith("__"):
            code = member.__code__
            if "ret" in code.co_varnames[:code.co_argcount + code.co_kwonlyargcount]:
                raise CharmlikeError(f"{cls.__name__}.{name} has a parameter named ret, which remote calls reserve")


def check_entry(entry):
    """The entry, a function or a chare class, must take the list of arguments."""
    cdef Method method
    if isinstance(entry, type):
        method = Method(entry.__name__, "__init__", constructor_of(entry))
    else:
        method = Method("the entry", entry.__name__, staticmethod(entry))
    if method.most < 0:
        method.check(1, ())
    if not method.fewest <= 1 <= method.most:
        raise CharmlikeError(f"the entry, {entry.__name__}, must have one parameter, for the list of arguments")


cdef object constructor_of(cls):
    return no_constructor if cls.__init__ is object.__init__ else cls.__init__


# Not compiled, so that it has a signature to read.
cdef object no_constructor = eval("lambda self: None")


cdef dict members_of(cls):
    return {name: member for owner in reversed(cls.__mro__) for name, member in vars(owner).items()}


@cython.final
cdef class Method:
    def __cinit__(self, str owner, str name, member):
        self.name = sys.intern(name)
        self.label = f"{owner}.{name}"
        self.id = <uint32_t>name_hash(name)
        function = member.__func__ if isinstance(member, (staticmethod, classmethod)) else member
        self.is_coro = is_coro(member) or is_coro(function)
        self.condition = condition_of(member) or condition_of(function)
        self.test = None if self.condition is None else self.condition.test
        self.most = PY_SSIZE_T_MAX
        self.positional = ()
        self.named = self.required = frozenset()
        self.takes_any_keyword = True
        if isinstance(function, FunctionType):
            self.read_signature(function, not isinstance(member, staticmethod))

    cdef int read_signature(self, object function, int skipped) except -1:
        code = function.__code__
        if code.co_flags & RUNS_LATER:
            self.fewest, self.most = 1, -1  # every call is checked, and refused
            return 0
        keyword_only = code.co_varnames[code.co_argcount:code.co_argcount + code.co_kwonlyargcount]
        without_default = code.co_varnames[skipped:max(skipped, code.co_argcount - len(function.__defaults__ or ()))]
        self.positional = code.co_varnames[skipped:code.co_argcount]
        self.named = frozenset(code.co_varnames[max(skipped, code.co_posonlyargcount):code.co_argcount] + keyword_only)
        self.required = frozenset(keyword_only).difference(function.__kwdefaults__ or ()).union(without_default)
        self.fewest = len(without_default) if len(self.required) == len(without_default) else PY_SSIZE_T_MAX
        self.most = PY_SSIZE_T_MAX if code.co_flags & TAKES_MORE_POSITIONS else len(self.positional)
        self.takes_any_keyword = code.co_flags & TAKES_MORE_KEYWORDS
        return 0

    cdef bint check(self, Py_ssize_t count, tuple keywords) except -1:
        """Raise unless it takes these arguments. Returns whether the keywords could as well be given by position."""
        if count == self.checked_count and keywords == self.checked_keywords:
            return self.checked_in_order
        if self.most < 0:
            raise CharmlikeError(f"{self.label} is an async function; write it as a plain one, with @coro")
        if count > self.most:
            raise ArgumentError(f"{self.label} takes at most {self.most} positional argument(s), and got {count}")
        given = set(self.positional[:count])
        for name in keywords:
            if name not in self.named and not self.takes_any_keyword:
                hint = suggestion(name, self.named | {"ret", "awaitable", "prio"})
                raise ArgumentError(f"{self.label} has no parameter named {name!r}{hint}")
            if name in given and name in self.named:
                raise ArgumentError(f"{self.label} got two values for {name!r}")
        missing = self.required - given - self.named.intersection(keywords)
        if missing:
            raise ArgumentError(f"{self.label} needs a value for {', '.join(map(repr, sorted(missing)))}")
        self.checked_count, self.checked_keywords = count, keywords
        self.checked_in_order = (
            keywords == self.positional[count:count + len(keywords)] and self.named.issuperset(keywords)
        )
        return self.checked_in_order


@cython.final
cdef class ChareClass:
    def __cinit__(self, cls, uint64_t key, base):
        self.cls = cls
        self.key = key
        self.name = cls.__name__
        self.told = set()
        self.allocate = super(base, cls).__new__ if cls.__new__ is base.__new__ else cls.__new__
        self.has_constructor = cls.__init__ is not object.__init__
        self.constructor = Method(self.name, "__init__", constructor_of(cls))
        self.migrated = None if cls.migrated is base.migrated else Method(self.name, "migrated", cls.migrated)
        self.methods = {}
        self.by_id = IdTable()
        self.scan()

    cpdef int scan(self) except -1:
        """Find the methods, also those added since the last time."""
        cdef Method method, rival
        for name, member in members_of(self.cls).items():
            if name in self.methods or name in LOCAL_ONLY or name.startswith("__") and name.endswith("__"):
                continue
            if isinstance(member, (type, property)) or not callable(getattr(self.cls, name, None)):
                continue
            method = Method(self.name, name, member)
            rival = self.by_id.get(method.id)
            if rival is not None:
                raise CharmlikeError(f"the names {method.label} and {rival.label} have the same hash; rename one")
            self.methods[method.name] = method
            self.by_id.put(method.id, method)
        return 0

    cdef Method runnable(self, str name):
        """Any method that the runtime may call, remote or not."""
        return self.constructor if name == "__init__" else self.migrated if name == "migrated" else self.method(name)

    cpdef Method method(self, str name):
        if name not in self.methods:
            self.scan()
        if name in self.methods:
            return self.methods[name]
        if name in LOCAL_ONLY:
            raise UnknownMethodError(f"{self.name}.{name} can be called on the chare itself, but not through a proxy")
        raise UnknownMethodError(f"{self.name} has no method {name!r}{suggestion(name, self.methods)}")


@cython.final
cdef class Classes:
    """The chare classes that this PE has met. `base` is Chare."""

    def __cinit__(self, base, new_id):
        self.base = base
        self.new_id = new_id
        self.by_class = {}
        self.by_key = IdTable()

    cpdef ChareClass describe(self, object cls):
        described = self.by_class.get(cls) if isinstance(cls, type) else None
        if described is not None:
            return <ChareClass>described
        validate(cls, self.base)
        return self.adopt(cls, key_of(cls) if is_everywhere(cls) else self.new_id())

    cpdef ChareClass adopt(self, object cls, uint64_t key):
        cdef ChareClass described = self.by_key.get(key)
        if described is None or described.cls is not cls:
            described = ChareClass(cls, key, self.base)
            self.by_key.put(key, described)
            self.by_class.setdefault(cls, described)
        return described

    cdef ChareClass search(self, uint64_t key):
        """The class with that key, or None if this PE has not loaded it."""
        if self.by_key.get(key) is None:
            unvisited = self.base.__subclasses__()
            while unvisited:
                cls = unvisited.pop()
                if key_of(cls) == key and is_everywhere(cls):
                    return self.adopt(cls, key)
                unvisited += type.__subclasses__(cls)
        return self.by_key.get(key)


cdef uint64_t key_of(cls) except? 0:
    return name_hash(f"{cls.__module__}:{cls.__qualname__}")
