/* The frame pool: slabs of frames, handed to and from the threads' caches. */
#include "base/frame.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { SLAB_BYTES = 4 << 20, SLAB_FRAMES = SLAB_BYTES / sizeof(struct frame) };

static const size_t BATCH_BYTES = FRAME_BATCH * sizeof(void *);

void frame_pool_init(struct frame_pool *pool)
{
    *pool = (struct frame_pool){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void frame_pool_free(struct frame_pool *pool)
{
    for (uint32_t slab = 0; slab < pool->slab_count; slab++) {
        ASAN_UNPOISON_MEMORY_REGION(pool->slabs[slab], SLAB_BYTES);
        munmap(pool->slabs[slab], SLAB_BYTES);
    }
    free((void *)pool->slabs);
    free((void *)pool->spare);
}

static void add_slab(struct frame_pool *pool)
{
    struct frame *slab =
        mmap(NULL, SLAB_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (slab == MAP_FAILED)
        out_of_memory();
    /* With a frame to a page, a large fabric would spend its time on TLB misses. */
    madvise(slab, SLAB_BYTES, MADV_HUGEPAGE);
    pool->slabs = (void **)reserve((void *)pool->slabs, &pool->slab_capacity, pool->slab_count + 1,
                                   sizeof(void *));
    pool->slabs[pool->slab_count++] = slab;
    pool->spare = (struct frame **)reserve((void *)pool->spare, &pool->spare_capacity,
                                           pool->slab_count * SLAB_FRAMES, sizeof(void *));
    for (uint32_t index = SLAB_FRAMES; index--;)
        pool->spare[pool->spare_count++] = &slab[index];
}

void frame_cache_refill(struct frame_cache *cache)
{
    struct frame_pool *pool = cache->pool;
    pthread_mutex_lock(&pool->lock);
    if (pool->spare_count < FRAME_BATCH)
        add_slab(pool);
    pool->spare_count -= FRAME_BATCH;
    memcpy((void *)cache->spare, (void *)&pool->spare[pool->spare_count], BATCH_BYTES);
    pthread_mutex_unlock(&pool->lock);
    cache->count = FRAME_BATCH;
}

void frame_cache_spill(struct frame_cache *cache)
{
    struct frame_pool *pool = cache->pool;
    pthread_mutex_lock(&pool->lock);
    memcpy((void *)&pool->spare[pool->spare_count], (void *)cache->spare, BATCH_BYTES);
    pool->spare_count += FRAME_BATCH;
    pthread_mutex_unlock(&pool->lock);
    /* The frames freed last stay: they are the ones still in the CPU's cache. */
    memcpy((void *)cache->spare, (void *)&cache->spare[FRAME_BATCH], BATCH_BYTES);
    cache->count = FRAME_BATCH;
}
