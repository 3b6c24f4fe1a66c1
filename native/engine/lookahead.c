/* In a large fabric a node's state leaves the CPU's caches between one window and the next. Reading
 * it back costs more than the node's own work, because it is a chain of pointers: the node, its
 * links, their frames, and in a NIC a QP, its requester and its paths. Each pointer in that chain
 * waits a full trip to memory, though the CPU could have dozens of such trips under way at once.
 *
 * So the chain is fetched in steps, and each step follows only the pointers that the one before it
 * has fetched. Nodes are taken in groups that fit the cache, and each step up to the frames is made
 * for a whole group. The devices' own steps form a pipeline: while one node runs, the next has had
 * its last step, the one after that its last but one, and so on.
 *
 * A wrong guess costs time, and never changes a result. */
#include "engine/lookahead.h"

enum { GROUP_PORTS = 64 }; /* a group is full once this many of its ports are worth fetching */

struct group {
    struct node *nodes[MOST_NODES_GATHERED];
    uint32_t count, ports;
};

/* When few of a large switch's ports have work, fetching them all would cost more than it saves. */
static uint32_t ports_to_fetch(const struct node *node)
{
    enum { PORTS_PER_EVENT = 8 };
    return (node->recent_events + 1) * PORTS_PER_EVENT >= node->port_count ? node->port_count : 0;
}

/* A CPU drops prefetches when too many are under way, but never a load. */
static ALWAYS_INLINE void load_line(const void *address)
{
    (void)*(const volatile char *)address;
}

static ALWAYS_INLINE void fetch_tables(const struct node *node)
{
    prefetch(node->device, sizeof *node->device);
    __builtin_prefetch(node->awaited);
    if (!ports_to_fetch(node))
        return;
    prefetch(node->ports, node->port_count * sizeof *node->ports);
    prefetch((const void *)node->sent, node->port_count * sizeof(void *));
}

static ALWAYS_INLINE void fetch_ports(const struct node *node)
{
    for (uint32_t port = 0, ports = ports_to_fetch(node); port < ports; port++) {
        const struct egress *egress = &node->device->ports[port];
        load_line(node->ports[port].out);
        load_line(&node->ports[port].in->digest);
        load_line(&node->device->woken[port]);
        load_line(egress);
        load_line(&egress->queues[QUEUE_CONTROL]);
        load_line(&egress->queues[QUEUE_DATA].lead);
        load_line(&node->departures.keys[2 * (size_t)port]); /* each slot has two keys */
        load_line(&node->departures.times[port]);
    }
}

static ALWAYS_INLINE void fetch_queued_frames(const struct node *node)
{
    for (uint32_t port = 0, ports = ports_to_fetch(node); port < ports; port++) {
        const struct egress *egress = &node->device->ports[port];
        for (unsigned rest = egress->backlog & ~BACKLOG_LINK_LOCAL; rest; rest &= rest - 1) {
            load_line(egress->queues[__builtin_ctz(rest)].frames.head);
            load_line(egress->queues[__builtin_ctz(rest)].frames.tail);
        }
    }
}

/* Takes one step for the node at place `first`, and later steps for the nodes before it. */
static ALWAYS_INLINE void advance_devices(const struct group *group, uint32_t first)
{
    for (unsigned step = 0; step < DEVICE_PREFETCH_STEPS && step <= first; step++) {
        const struct node *node = first - step < group->count ? group->nodes[first - step] : NULL;
        if (node && node->device->ops->prefetch)
            node->device->ops->prefetch(node->device, step);
    }
}

static void run_group(const struct group *group, struct gatherer *gatherer,
                      struct frame_cache *frames, mrc_time end)
{
    for (uint32_t place = 0; place < group->count; place++)
        fetch_tables(group->nodes[place]);
    for (uint32_t place = 0; place < group->count; place++)
        fetch_ports(group->nodes[place]);
    arrivals_gather(gatherer, group->nodes, group->count, end);
    for (uint32_t place = 0; place < group->count; place++)
        fetch_queued_frames(group->nodes[place]);

    node_prefetch_first_arrivals(group->nodes[0], &gatherer->of_node[0]);
    for (uint32_t first = 0; first < DEVICE_PREFETCH_STEPS; first++)
        advance_devices(group, first);
    for (uint32_t place = 0; place < group->count; place++) {
        advance_devices(group, place + DEVICE_PREFETCH_STEPS);
        if (place + 1 < group->count)
            node_prefetch_first_arrivals(group->nodes[place + 1], &gatherer->of_node[place + 1]);
        struct node *node = group->nodes[place];
        node->recent_events = node_run(node, &gatherer->of_node[place], frames, end);
    }
}

void lookahead_run(struct node_share share, struct gatherer *gatherer, struct frame_cache *frames,
                   mrc_time end)
{
    struct group group = {0};
    for (uint32_t place = 0; place < share.count; place += share.stride) {
        const uint32_t ahead = place + MOST_NODES_GATHERED * share.stride;
        if (ahead < share.count)
            prefetch(&share.nodes[share.numbers[ahead]], sizeof(struct node));
        struct node *node = group.nodes[group.count++] = &share.nodes[share.numbers[place]];
        group.ports += ports_to_fetch(node);
        if (group.count == MOST_NODES_GATHERED || group.ports >= GROUP_PORTS ||
            place + share.stride >= share.count) {
            run_group(&group, gatherer, frames, end);
            group.count = group.ports = 0;
        }
    }
}

void lookahead_fetch_senders(const struct node *nodes, const uint32_t *numbers, uint32_t place)
{
    enum { NODES_PER_STEP = 8 }; /* a host takes that pass much less time than a trip to memory */
    if (place >= 3 * NODES_PER_STEP)
        prefetch(&nodes[numbers[place - 3 * NODES_PER_STEP]], sizeof *nodes);
    if (place >= 2 * NODES_PER_STEP) {
        const struct node *node = &nodes[numbers[place - 2 * NODES_PER_STEP]];
        prefetch((const void *)node->sent, (node->sent_count + 1) * sizeof(void *));
        __builtin_prefetch(&node->device->notice_count);
    }
    if (place >= NODES_PER_STEP) {
        const struct node *node = &nodes[numbers[place - NODES_PER_STEP]];
        for (uint32_t index = 0; index < node->sent_count; index++) {
            __builtin_prefetch(node->sent[index]);
            __builtin_prefetch(&node->sent[index]->to);
        }
    }
}
