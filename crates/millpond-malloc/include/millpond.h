/* Reaches the heap that `millpond run` preloaded, or the tracer of `millpond why`. Nothing is
 * linked: look the entry point up once, and do without if it is missing.
 *
 *     millpond_heap_fn *find = (millpond_heap_fn *)dlsym(RTLD_DEFAULT, "millpond_heap");
 *     const struct millpond_heap *heap = find ? find(MILLPOND_HEAP_VERSION) : NULL;
 *
 * Later versions only add members at the ends of these structures. All calls are thread-safe. */
#ifndef MILLPOND_H
#define MILLPOND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MILLPOND_HEAP_VERSION 1

/* In bytes. */
struct millpond_stats {
    size_t live;      /* what counts toward the limit: large plus small */
    size_t peak_live; /* the most that live has been */
    size_t large;     /* live blocks of 64 KiB and more, whether written or not */
    size_t small;     /* the pages that hold smaller objects */
    size_t cached;    /* freed large blocks that are kept for reuse */
    size_t reused;    /* ever served from the cache, or kept by realloc without copying */
    size_t moved;     /* the part of reused that was moved to other addresses */
    size_t released;  /* ever returned to the system */
    size_t limit;     /* zero for none */
};

struct millpond_heap {
    uint32_t version;
    /* Fills `size` bytes; pass sizeof(struct millpond_stats). */
    void (*stats)(struct millpond_stats *into, size_t size);
    /* Returns the cache to the system, and says how many bytes that was. */
    size_t (*trim)(void);
};

/* NULL if the library is older than `version`. */
typedef const struct millpond_heap *millpond_heap_fn(uint32_t version);

#define MILLPOND_TRACER_VERSION 3

struct millpond_label {
    const char *name;
    uint64_t live;
};

/* A pool of device buffers. The figures are those of `millpond::PoolStats`. */
struct millpond_pool {
    uint64_t id; /* tells it from the process's other pools */
    const char *name;
    uint64_t budget, reserved, live, cached, in_flight, backlog, hits, misses, waits;
    size_t label_count; /* the largest first; eight are kept */
    const struct millpond_label *labels;
};

/* For an allocator or a pool that maps its own memory, so that `millpond why` sees its blocks and
 * not its mappings. Look up "millpond_tracer". */
struct millpond_tracer {
    uint32_t version;
    void (*allocated)(const void *block, size_t size);
    /* Call it before the block can be reused, with the size that `allocated` got. */
    void (*freeing)(const void *block, size_t size);
    /* These addresses are the allocator's for good, whatever is mapped there now or later. The
     * verdict calls it `name`; NULL keeps the name of the process's malloc. */
    void (*owns)(const void *start, size_t len, const char *name);
    /* Call it tens of times a second, and with all figures zero when the pool has gone. */
    void (*pool)(const struct millpond_pool *pool);
    /* From version 2. Marks one step of the program's loop. 56 bytes of the label are kept; with a
     * `len` of 0 it may be NULL. */
    void (*step)(const char *label, size_t len);
    /* From version 3. Ends the process's section, such as a test, and begins the next unless `len`
     * is 0. If the process dies in it, the verdict says so. `exact` records every block meanwhile. */
    void (*section)(const char *name, size_t len, bool exact);
    /* For the pytest plug-in, and no other use: its questions and answers may change. It returns a
     * descriptor to read the answer from and to close, or a negated errno. */
    int (*ask)(uint8_t question);
};

typedef const struct millpond_tracer *millpond_tracer_fn(uint32_t version);

#ifdef __cplusplus
}
#endif

#endif
