/* Frames, lists of them, and the pool that they come from. */
#pragma once

#include "base/base.h"

#include <pthread.h>

struct frame {
    struct frame *next;
    mrc_time time; /* of its arrival, while it is on a link */
    uint32_t length;
    uint16_t ingress; /* the port by which it entered the switch that holds it */
    uint8_t queue;    /* where it waits to leave */
    bool crossed;     /* another program has already sent it over the veth */
    _Alignas(8) uint8_t bytes[MRC_MAX_FRAME];
    uint8_t padding[40];
};

/* An odd number of cache lines, so that the headers of many frames fall into different sets. */
_Static_assert(sizeof(struct frame) == 4544, "71 cache lines");

/* Frames share slabs, so AddressSanitizer has to be told which bytes are not to be touched. */
#ifdef MRC_ASAN
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#endif

static inline void frame_forbid_from(struct frame *frame, uint32_t offset)
{
    ASAN_POISON_MEMORY_REGION(frame->bytes + offset,
                              MRC_MAX_FRAME + sizeof frame->padding - offset);
}

struct frame_list {
    struct frame *head, *tail;
};

static inline void frame_append(struct frame_list *list, struct frame *frame)
{
    frame->next = NULL;
    *(list->head ? &list->tail->next : &list->head) = frame;
    list->tail = frame;
}

static inline struct frame *frame_take(struct frame_list *list)
{
    struct frame *frame = list->head;
    if (frame)
        list->head = frame->next;
    return frame;
}

/* Owns every frame. Threads reach it through a cache each, a batch at a time. */
struct frame_pool {
    pthread_mutex_t lock;
    struct frame **spare;
    void **slabs;
    uint32_t spare_count, spare_capacity, slab_count, slab_capacity;
};

enum { FRAME_BATCH = 128 };

struct frame_cache {
    struct frame_pool *pool;
    uint32_t count;
    struct frame *spare[2 * FRAME_BATCH];
};

void frame_pool_init(struct frame_pool *pool);
void frame_pool_free(struct frame_pool *pool);
void frame_cache_refill(struct frame_cache *cache);
void frame_cache_spill(struct frame_cache *cache);

static inline struct frame *frame_new(struct frame_cache *cache)
{
    if (!cache->count)
        frame_cache_refill(cache);
    struct frame *frame = cache->spare[--cache->count];
    frame->crossed = false;
    ASAN_UNPOISON_MEMORY_REGION(frame->bytes, MRC_MAX_FRAME);
    return frame;
}

static inline struct frame *frame_from(struct frame_cache *cache, const uint8_t *bytes,
                                       uint32_t length)
{
    struct frame *frame = frame_new(cache);
    memcpy(frame->bytes, bytes, length);
    frame->length = length;
    return frame;
}

static inline void frame_free(struct frame_cache *cache, struct frame *frame)
{
    if (cache->count == 2 * FRAME_BATCH)
        frame_cache_spill(cache);
    frame_forbid_from(frame, 0);
    cache->spare[cache->count++] = frame;
}
