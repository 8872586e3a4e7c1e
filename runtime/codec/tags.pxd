# The first byte of each encoded value.

cdef enum Tag:
    NONE
    FALSE
    TRUE
    INT32
    INT64
    FLOAT
    COMPLEX
    ASCII
    HASHED_KEY  # of a large dict: the same, and then its hash
    TEXT
    BYTES
    BYTEARRAY
    TUPLE
    LIST
    DICT
    SET
    FROZENSET
    ARRAY
    UNUSUAL_ARRAY  # its dtype comes first
    NUMPY_SCALAR
    DTYPE       # one of NumPy's own, by its number
    PICKLED_DTYPE
    DEFINITION  # a class or function, by name
    INSTANCE
    SLOTTED
    UNSET       # a slot
    NAMED_TUPLE
    RECIPE      # what to call, with which arguments, and what to put in the result
    NEW_OBJECT  # the same, but only the class's __new__ is called
    SHARED    # the next value may come again
    AGAIN     # a value that came before
    LOAN      # one of the message's loans
    PICKLED   # stands for all of a message's values
    # Each of these has a Decoder of its own.
    PROXY
    SECTION
    REMOTE_METHOD
    REDUCER
    TAGS

cdef enum:
    LONG_COUNT = 255  # a count below this is one byte; otherwise eight more follow
    LARGE_DICT = 256  # from this count on, the sender's `sample_hash` comes first
