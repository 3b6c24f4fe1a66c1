/* A window of fabric time. It is so short that none of the nodes that run in it can affect another,
 * so they may run in any order, on any thread, with the same result. */
#include "engine/window.h"

#include "connections/dispatcher.h"
#include "engine/capture.h"
#include "engine/lookahead.h"

#include <stdlib.h>

enum { CACHED_NODES = 128 }; /* more than this in a window, and each finds its state gone cold */
enum { SHARES_PER_THREAD = 4 };

static void gather_notices(struct engine *engine, struct device *device)
{
    engine->fresh = reserve(engine->fresh, &engine->fresh_capacity,
                            engine->fresh_count + device->notice_count, sizeof *engine->fresh);
    for (uint32_t index = 0; index < device->notice_count; index++) {
        device->notices[index].order = index;
        engine->fresh[engine->fresh_count++] = device->notices[index];
    }
    device->notice_count = 0;
}

static int compare_notices(const void *left, const void *right)
{
    const struct mrc_notice *a = left;
    const struct mrc_notice *b = right;
    if (a->time != b->time)
        return a->time < b->time ? -1 : 1;
    if (a->host != b->host)
        return a->host < b->host ? -1 : 1;
    return a->order < b->order ? -1 : 1;
}

static void publish_notices(struct engine *engine)
{
    if (engine->fresh_count > 1)
        qsort(engine->fresh, engine->fresh_count, sizeof *engine->fresh, compare_notices);
    for (uint32_t index = 0; index < engine->fresh_count; index++)
        if (!dispatcher_takes(engine->dispatcher, &engine->fresh[index]) &&
            !event_log_takes(engine, &engine->fresh[index]))
            *(struct mrc_notice *)ring_push(&engine->notices) = engine->fresh[index];
    engine->fresh_count = 0;
}

struct device *engine_enter(struct engine *engine, uint32_t node)
{
    struct device *device = engine->nodes[node].device;
    device->frames = &engine->caches[0];
    return device;
}

void engine_leave(struct engine *engine, uint32_t node)
{
    node_review(&engine->nodes[node], engine->now);
    sides_reschedule(engine->sides, &engine->nodes[node]);
    gather_notices(engine, engine->nodes[node].device);
    publish_notices(engine);
}

/* None of the frames arrives before `earliest`. */
static void hand_to_wire(struct engine *engine, struct node *node, mrc_time earliest)
{
    for (uint32_t index = 0; index < node->sent_count; index++) {
        struct link *link = node->sent[index];
        /* Frames that only join the end of an inbox change nothing in the receiving node, so the
         * transfer need not visit it. On a busy link that is the usual case. */
        if (engine->wire->is_by_reference && link->inbox.head && !link->reordered) {
            link_deliver_outbox(link);
            continue;
        }
        struct side *side = &engine->sides[link->to->side];
        side->transfer_due = MIN(side->transfer_due, earliest);
        if (!link->to->to_carry_count)
            side->receivers[side->receiver_count++] = link->to;
        link->awaits_wire = true;
        link->to->to_carry[link->to->to_carry_count++] = link;
    }
    node->sent_count = 0;
}

/* True when the state of this many nodes will not be in the CPU's caches. */
static bool node_state_is_cold(const struct engine *engine, uint32_t node_count)
{
    return node_count + engine->previous_count > CACHED_NODES || engine->wire->empties_caches;
}

static int compare_nodes(const void *left, const void *right)
{
    return (int)(*(struct node *const *)left - *(struct node *const *)right);
}

static void sort_by_address(struct node **nodes, uint32_t count)
{
    qsort((void *)nodes, count, sizeof(void *), compare_nodes);
}

static void run_node(void *context, uint32_t item, uint32_t worker)
{
    struct engine *engine = context;
    struct node *node = &engine->nodes[engine->running[item]];
    struct gatherer *gatherer = &engine->gatherers[worker];
    arrivals_gather(gatherer, &node, 1, engine->window_end);
    node_run(node, gatherer->of_node, &engine->caches[worker], engine->window_end);
}

/* Nodes are dealt into the shares like cards, so that each share has both hosts and switches. */
static void run_share(void *context, uint32_t item, uint32_t worker)
{
    struct engine *engine = context;
    const struct node_share share = {engine->nodes, engine->running + item,
                                     engine->running_count - item, engine->share_count};
    lookahead_run(share, &engine->gatherers[worker], &engine->caches[worker], engine->window_end);
}

static void run_nodes(struct engine *engine)
{
    const uint32_t threads = engine->config.threads;
    engine->share_count = MIN(threads > 1 ? threads * SHARES_PER_THREAD : 1, engine->running_count);
    if (node_state_is_cold(engine, engine->running_count))
        workers_share(engine->workers, run_share, engine, engine->share_count);
    else
        workers_share(engine->workers, run_node, engine, engine->running_count);
}

void window_run(struct engine *engine, struct side *side, mrc_time end)
{
    const mrc_time earliest_arrival = agenda_next(&side->agenda) + engine->config.window_ps;
    CHECK(agenda_next(&side->agenda) >= side->done && end <= side->transfer_due);
    side->done = end;
    engine->window_end = end;
    engine->previous_count = engine->running_count;
    engine->running_count = agenda_list_before(&side->agenda, end, engine->running);
    captures_record(engine);
    run_nodes(engine);
    const bool is_cold = node_state_is_cold(engine, engine->running_count);
    for (uint32_t index = engine->running_count; index--;) {
        if (is_cold)
            lookahead_fetch_senders(engine->nodes, engine->running, index);
        struct node *node = &engine->nodes[engine->running[index]];
        sides_reschedule(engine->sides, node);
        hand_to_wire(engine, node, earliest_arrival);
        if (node->device->notice_count)
            gather_notices(engine, node->device);
    }
    publish_notices(engine);
    engine->now = MAX(engine->now, end);
}

/* Foreign frames enter at the current time, as if the link's sender had them to send. */
static void admit_strays(struct engine *engine, struct node *receiver)
{
    for (uint32_t port = 0; port < receiver->device->port_count; port++) {
        struct link *link = receiver->ports[port].in;
        if (link->has_strays) {
            node_wake_link(link, engine->now);
            sides_reschedule(engine->sides, link->from);
        }
    }
    receiver->has_strays = false;
}

static void carry_to_node(void *context, uint32_t item, uint32_t worker)
{
    struct engine *engine = context;
    struct node *node = engine->receiving->receivers[item];
    engine->wire->carry(engine->wire, node, &engine->caches[worker]);
    node->recent_events = MAX(node->recent_events, node->to_carry_count);
    while (node->to_carry_count)
        node->to_carry[--node->to_carry_count]->awaits_wire = false;
}

void window_transfer(struct engine *engine, struct side *side)
{
    if (node_state_is_cold(engine, side->receiver_count))
        sort_by_address(side->receivers, side->receiver_count);
    engine->receiving = side;
    workers_share(engine->workers, carry_to_node, engine, side->receiver_count);
    for (uint32_t index = 0; index < side->receiver_count; index++) {
        sides_reschedule(engine->sides, side->receivers[index]);
        if (side->receivers[index]->has_strays)
            admit_strays(engine, side->receivers[index]);
    }
    side->receiver_count = 0;
    side->transfer_due = NEVER;
}

void mrc_engine_listen(struct engine *engine)
{
    ENGINE_CALL(engine, );
    if (!engine->wire->listen)
        return;
    engine->wire->listen(engine->wire, engine->nodes, &engine->caches[0]);
    for (uint32_t index = 0; index < engine->graph.plan.node_count; index++)
        if (engine->nodes[index].has_strays)
            admit_strays(engine, &engine->nodes[index]);
}
