/* The fabric: nodes, links and the clock. */
#pragma once

#include "base/recovery.h"
#include "base/ring.h"
#include "engine/event_log.h"
#include "engine/faults.h"
#include "engine/sides.h"
#include "engine/workers.h"
#include "mrc_path_policy.h"
#include "route/graph.h"
#include "schedule/runner.h"
#include "wire/wire.h"

struct engine {
    struct mrc_config config;
    struct graph graph;
    struct mrc_long_cable *long_cables; /* `config.distance` points to them */
    struct mrc_path_policy path_policy;
    mrc_time now; /* everything before it has happened, unless one side is still catching up */
    /* If set, this is the flow engine. It then has no nodes, links, workers or frames. */
    struct flow_engine *flow;
    struct node *nodes;
    struct link *links;
    uint32_t link_count;
    struct side sides[SIDES];
    mrc_time longest_window_ps;
    struct wire *wire;
    struct workers *workers;
    struct frame_pool pool;
    struct frame_cache *caches; /* one for each worker */
    struct gatherer *gatherers; /* likewise */
    struct capture *captures;
    bool was_capturing; /* in its latest run */
    struct faults faults;
    struct event_log log;
    struct runner runner;          /* of schedules */
    struct dispatcher *dispatcher; /* of their QPs' notices; NULL until there is a schedule */
    struct mrc_programs *programs; /* NULL until there is one */
    _Atomic bool out_of_memory; /* once set, the engine can only be read, stopped and destroyed */

    uint32_t *running; /* the numbers of this window's nodes, in ascending order */
    uint32_t running_count, previous_count; /* in this window, and in the one before */
    uint32_t share_count;                   /* into which those nodes are dealt, for the threads */
    mrc_time window_end;
    struct side *receiving; /* in this transfer */

    struct ring notices;    /* on their way to the hosts, in time order */
    struct ring for_python; /* those that have arrived, and that Python must see */
    struct mrc_notice *fresh;
    uint32_t fresh_count, fresh_capacity;
};

/* Begins every call from Python that may allocate. `result` is returned if memory has run out. */
#define ENGINE_CALL(engine, result) RETURN_IF_OUT_OF_MEMORY(&(engine)->out_of_memory, result)

/* A call into a device from outside a window goes between these two. */
struct device *engine_enter(struct engine *engine, uint32_t node);
void engine_leave(struct engine *engine, uint32_t node);
/* Carries the waiting frames across the wire now, if most of their window has passed. A caller that
 * must wait anyway uses the time for this. It changes no result. */
void engine_transfer_early(struct engine *engine);
