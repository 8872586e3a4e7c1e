/* Sequentially consistent atomics on aligned values of 1, 2, 4 or 8 bytes, carried in the low end of a word. */
#include <stdatomic.h>
#include <stdint.h>

#define BY_WIDTH(size, act) \
    if (size == 8) { act(uint64_t) } else if (size == 4) { act(uint32_t) } else if (size == 2) { act(uint16_t) } else { act(uint8_t) }
#define LOAD(type) return atomic_load((_Atomic type *)at);
#define ADD(type) return atomic_fetch_add((_Atomic type *)at, value);
#define EXCHANGE(type) return atomic_exchange((_Atomic type *)at, value);
#define SWAP_IF(type) type seen = expected; atomic_compare_exchange_strong((_Atomic type *)at, &seen, value); return seen;

static inline uint64_t load_sized(void *at, int size) { BY_WIDTH(size, LOAD) }
static inline uint64_t add_sized(void *at, int size, uint64_t value) { BY_WIDTH(size, ADD) }
static inline uint64_t exchange_sized(void *at, int size, uint64_t value) { BY_WIDTH(size, EXCHANGE) }
static inline uint64_t swap_sized_if(void *at, int size, uint64_t value, uint64_t expected) { BY_WIDTH(size, SWAP_IF) }
static inline void fence_all(void) { atomic_thread_fence(memory_order_seq_cst); }

#undef BY_WIDTH
#undef LOAD
#undef ADD
#undef EXCHANGE
#undef SWAP_IF
