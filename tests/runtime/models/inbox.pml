/* The inbox of transport/shm.pyx: claim, jump, mark, sweep, reuse of segments, sleep and wake.
 *
 * Each step is one access to shared memory. The futex has no timeout here, so a lost wake-up is a deadlock. Memory is
 * sequentially consistent; EARLY_MARK shows what the mark's release and acquire prevent.
 */
#define SENDERS 2
#define MESSAGES 2  /* from each */
#define LINES 3     /* in a segment */
#define SEGMENTS 6
#define NONE 255

#define READY 1
#define JUMP 64     /* plus where the queue goes on */
#define DATA 2      /* a record's second line, whose first word may look like anything */
#define SIZE(sender, number) (1 + (sender + number) % 2)

byte mark[SEGMENTS * LINES];
byte content[SEGMENTS * LINES];
byte tail;
bool asleep;   /* a bit of the tail */
bool waiting;  /* in the kernel, on the futex */
bool taken[SEGMENTS];

/* The lowest free one, so that segments are used again at once. stack.pml shows that this is atomic. */
inline allocate(segment) {
    atomic {
        segment = 0;
        do
        :: taken[segment] -> segment++
        :: else -> break
        od;
        taken[segment] = true
    }
}

inline sweep(from, to) {
    do
    :: from < to -> atomic { mark[from] = 0; from++ }
    :: else -> break
    od
}

inline claim(next) {
    atomic {
#if defined(BLIND_CLAIM)
        won = true;
#elif defined(CLAIM_IGNORES_SLEEP)
        won = tail == at;
#else
        won = tail == at && asleep == saw_asleep;
#endif
        if
        :: won -> tail = next; asleep = false
        :: else -> at = tail; saw_asleep = asleep
        fi
    }
}

proctype sender(byte me) {
    byte number, at, spare = NONE;
    bool won, saw_asleep;
    for (number : 0 .. MESSAGES - 1) {
        atomic { at = tail; saw_asleep = asleep; won = false }
        do
        :: won -> break
#ifdef NO_ROOM_FOR_JUMP
        :: !won && at % LINES + SIZE(me, number) <= LINES -> claim(at + SIZE(me, number))
#else
        :: !won && at % LINES + SIZE(me, number) < LINES -> claim(at + SIZE(me, number))
#endif
        :: else ->
            if
            :: spare == NONE -> allocate(spare)
            :: else
            fi;
            claim(spare * LINES + SIZE(me, number));
            if
            :: won -> atomic { mark[at] = JUMP + spare * LINES; at = spare * LINES; spare = NONE }
            :: else
            fi
        od;
        assert(taken[at / LINES]);
#ifdef EARLY_MARK
        mark[at] = READY;
#endif
        if
        :: SIZE(me, number) == 2 -> mark[at + 1] = DATA
        :: else
        fi;
        content[at] = 1 + me * MESSAGES + number;
#ifndef EARLY_MARK
        mark[at] = READY;
#endif
        if
        :: saw_asleep -> waiting = false
        :: else
        fi
    }
}

proctype receiver() {
    byte head, swept, seen, source, received, expected[SENDERS];
    byte passed_from[SEGMENTS], passed_to[SEGMENTS], passed;
    bool empty_inbox;
    do
    :: received == SENDERS * MESSAGES -> break
    :: else ->
        seen = mark[head];
        if
        :: seen >= JUMP ->
            atomic {
                passed_from[passed] = swept; passed_to[passed] = head + 1; passed++;
                head = seen - JUMP; swept = head
            }
            seen = mark[head]
        :: else
        fi;
        assert(seen != DATA);
        if
        :: seen == READY ->
            atomic {  /* each message once, whole, and in its sender's order */
                assert(content[head] != 0);
                source = (content[head] - 1) / MESSAGES;
                assert((content[head] - 1) % MESSAGES == expected[source]);
                content[head] = 0;
                head = head + SIZE(source, expected[source]);
                expected[source]++; received++; source = 0
            }
        :: else
        fi;
        if
        :: seen == READY  /* a busy receiver may put off recycling */
        :: true ->
            do
            :: passed > 0 ->
                passed--;
#ifdef EARLY_RELEASE
                taken[passed_from[passed] / LINES] = false;
#endif
#ifndef NO_SWEEP
                sweep(passed_from[passed], passed_to[passed]);
#endif
                atomic {
#ifndef EARLY_RELEASE
                    taken[(passed_to[passed] - 1) / LINES] = false;
#endif
                    passed_from[passed] = 0; passed_to[passed] = 0
                }
            :: else -> break
            od
        fi;
        if
        :: seen != READY ->
            sweep(swept, head);
#ifdef SLEEP_BY_MARK
            empty_inbox = mark[head] == 0;
            asleep = empty_inbox;
#else
            atomic { empty_inbox = tail == head; asleep = empty_inbox }
#endif
            if
            :: empty_inbox ->
#ifdef FUTEX_WITHOUT_VALUE
                waiting = true;
#else
                waiting = asleep;  /* any claim since has cleared it, and so changed the word */
#endif
                if
                :: !waiting
                :: skip -> waiting = false  /* a signal or a timer... */
                :: skip -> !waiting         /* ...which may never come */
                fi;
                asleep = false
            :: else ->
                /* It yields and polls. Blocking instead makes a wait that never ends a deadlock. */
                if
                :: mark[head] != 0
                :: tail == head
                fi
            fi
        :: else
        fi
    od
}

init {
    byte me;
    atomic {
        taken[0] = true;
        run receiver();
        for (me : 0 .. SENDERS - 1) { run sender(me) }
    }
}
