/* C11 atomics on words in shared memory, and the processor's clock. */
#include <stdatomic.h>
#include <stdint.h>

#define ATOMIC(word) ((_Atomic uint64_t *)(word))

static inline uint64_t load_relaxed(uint64_t *word) { return atomic_load_explicit(ATOMIC(word), memory_order_relaxed); }
static inline uint64_t load_acquire(uint64_t *word) { return atomic_load_explicit(ATOMIC(word), memory_order_acquire); }
static inline void store_relaxed(uint64_t *word, uint64_t value) { atomic_store_explicit(ATOMIC(word), value, memory_order_relaxed); }
static inline void store_release(uint64_t *word, uint64_t value) { atomic_store_explicit(ATOMIC(word), value, memory_order_release); }
static inline uint64_t fetch_add(uint64_t *word, int64_t step) { return atomic_fetch_add(ATOMIC(word), step); }
static inline uint64_t fetch_and(uint64_t *word, uint64_t mask) { return atomic_fetch_and(ATOMIC(word), mask); }
static inline uint64_t exchange(uint64_t *word, uint64_t value) { return atomic_exchange(ATOMIC(word), value); }
static inline int compare_exchange(uint64_t *word, uint64_t *seen, uint64_t value) { return atomic_compare_exchange_strong(ATOMIC(word), seen, value); }
static inline void fence_acquire(void) { atomic_thread_fence(memory_order_acquire); }
static inline void fence_release(void) { atomic_thread_fence(memory_order_release); }

#if defined(__x86_64__)
static inline uint64_t ticks(void) { return __builtin_ia32_rdtsc(); }
static inline void relax(void) { __builtin_ia32_pause(); }
static inline void prefetch_to_write(void *line) { __asm__("prefetchw %0" : : "m"(*(char *)line)); }
#elif defined(__aarch64__)
static inline uint64_t ticks(void) { uint64_t now; __asm__ volatile("mrs %0, cntvct_el0" : "=r"(now)); return now; }
static inline void relax(void) { __asm__ volatile("yield"); }
static inline void prefetch_to_write(void *line) { __builtin_prefetch(line, 1); }
#else
#error "charmlike runs on x86-64 and aarch64"
#endif
