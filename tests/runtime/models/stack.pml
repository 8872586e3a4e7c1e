/* The free stacks of transport/heap.pyx: no block has two owners, and none is lost. */
#define BLOCKS 3
#define USERS 3

byte top = BLOCKS, changes;  /* one word; block 0 is the end */
byte links[BLOCKS + 1] = { 0, 0, 1, 2 };
bool owned[BLOCKS + 1];
byte finished;

inline look() { atomic { seen = top; seen_changes = changes; won = false } }

inline swap(next) {
    atomic {
#ifdef NO_COUNT
        won = top == seen;
#else
        won = top == seen && changes == seen_changes;
#endif
        if
        :: won -> top = next; changes++
        :: else -> seen = top; seen_changes = changes
        fi
    }
}

inline pop(block) {
    look();
    do
    :: !won && seen != 0 -> below = links[seen]; swap(below)
    :: else -> break
    od;
    atomic { block = seen; assert(block == 0 || !owned[block]); owned[block] = block != 0; below = 0 }
}

inline push(block) {
    if
    :: block != 0 ->
        owned[block] = false;
        look();
#ifdef STALE_LINK
        links[block] = seen;
#endif
        do
        :: !won ->
#if !defined(STALE_LINK) && !defined(LATE_LINK)
            links[block] = seen;
#endif
            swap(block)
        :: else -> break
        od;
#ifdef LATE_LINK
        links[block] = seen;
#endif
        block = 0
    :: else
    fi
}

/* One of them holds two blocks and returns the first, which puts the same block on top of a different stack. */
active [USERS] proctype user() {
    byte first, second, seen, seen_changes, below;
    bool won;
    pop(first);
    if
    :: _pid == 0 -> pop(second)
    :: else
    fi;
    push(first);
    push(second);
    finished++
}

active proctype count() {
    byte block, found;
    finished == USERS;
    atomic {
        block = top;
        do
        :: block != 0 && found <= BLOCKS -> found++; block = links[block]
        :: else -> break
        od;
        assert(found == BLOCKS)
    }
}
