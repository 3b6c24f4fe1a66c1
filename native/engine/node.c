/* A node's event loop. */
#include "engine/node.h"

#include "port/flow_control.h"

#include <stdlib.h>

/* At one instant: frames leave, then frames arrive, each by port, and then timers fire. */
enum { RANK_DEPARTURE = 0, RANK_ARRIVAL = 1 << 16, RANK_DEVICE = 2 << 16, RANK_FLOW };

void node_init(struct node *node)
{
    node->sent = (struct link **)allocate(node->device->port_count, sizeof(void *));
    node->to_carry = (struct link **)allocate(node->device->port_count, sizeof(void *));
    node->due.rank = node->index;
    node->device_timer.rank = RANK_DEVICE;
    node->flow_timer.rank = RANK_FLOW;
    for (uint32_t port = 0; port < node->device->port_count; port++) {
        node->ports[port].out->departure.rank = RANK_DEPARTURE + port;
        node->ports[port].in->arrival.rank = RANK_ARRIVAL + port;
    }
}

void node_free(struct node *node)
{
    if (node->device->flow)
        flow_detach(node->device);
    device_destroy(node->device);
    timers_free(&node->timers);
    free((void *)node->sent);
    free((void *)node->to_carry);
    free(node->ports);
}

void node_wake_link(struct link *link, mrc_time now)
{
    if (!link->departure.place)
        timers_set(&link->from->timers, &link->departure, MAX(now, link->busy_until));
}

static struct frame *poll_frame(struct device *device, unsigned port, mrc_time now)
{
    if (device->flow)
        return flow_poll_frame(device, port, now);
    return device->ops->poll_frame(device, port, now);
}

static void depart(struct node *node, unsigned port, mrc_time now)
{
    struct device *device = node->device;
    struct link *link = node->ports[port].out;
    struct frame *frame = link->strays ? link_take_stray(link) : poll_frame(device, port, now);
    if (frame)
        link_transmit(link, device->config, device->frames, frame, now);
    bool more = frame && (link->strays || device->ports[port].backlog);
    if (more || link->departure.place)
        timers_set(&node->timers, &link->departure, more ? link->busy_until : NEVER);
}

static ALWAYS_INLINE void prefetch_frame(const struct frame *frame)
{
    if (frame)
        prefetch(frame, offsetof(struct frame, bytes) + LINK_DIGEST_BYTES);
}

static void arrive(struct node *node, unsigned port, mrc_time now)
{
    struct device *device = node->device;
    struct link *link = node->ports[port].in;
    struct frame *frame = link_receive(link, device->config);
    const struct frame *next = link->inbox.head;
    timers_set(&node->timers, &link->arrival, next ? next->time : NEVER);
    if (next)
        prefetch_frame(next->next);
    if (!device->flow || !flow_handle_frame(device, port, frame, now))
        device->ops->handle_frame(device, port, frame, now);
}

static unsigned take_woken(struct device *device)
{
    unsigned port = device->woken[--device->woken_count];
    device->ports[port].woken = false;
    return port;
}

static void follow(struct node *node, struct timer *timer, mrc_time deadline)
{
    if (deadline != timer_time(&node->timers, timer))
        timers_set(&node->timers, timer, deadline);
}

static void follow_deadline(struct node *node)
{
    follow(node, &node->device_timer, node->device->deadline);
    if (node->device->flow)
        follow(node, &node->flow_timer, timers_next(&node->device->flow->timers));
}

static struct link *link_of(const struct node *node, uint32_t place)
{
    uint32_t rank = node->timers.heap[place].rank;
    return rank >= RANK_ARRIVAL && rank < RANK_DEVICE ? node->ports[rank - RANK_ARRIVAL].in : NULL;
}

static ALWAYS_INLINE void prefetch_outputs(const struct node *node)
{
    const struct egress *ports = node->device->ports;
    for (uint32_t port = 0; port < node->device->port_count; port++) {
        prefetch(node->ports[port].out, offsetof(struct link, to));
        prefetch(&ports[port], offsetof(struct egress, queues[QUEUE_DATA + 1]));
    }
    for (uint32_t port = 0; port < node->device->port_count; port++) {
        if (ports[port].backlog) {
            __builtin_prefetch(ports[port].queues[QUEUE_CONTROL].frames.head);
            __builtin_prefetch(ports[port].queues[QUEUE_DATA].frames.head);
            __builtin_prefetch(ports[port].queues[QUEUE_DATA].frames.tail);
        }
    }
}

/* Each pass asks for what the next will read, on every busy link at once, so that misses overlap.
 */
void node_prefetch(const struct node *node)
{
    const size_t receiving_bytes = offsetof(struct link, last_stray) - offsetof(struct link, to);
    const uint32_t count = node->timers.count;
    prefetch(node->timers.heap, (count + 1) * sizeof *node->timers.heap);
    for (uint32_t place = 1; place <= count; place++)
        if (link_of(node, place))
            prefetch(&link_of(node, place)->to, receiving_bytes);
    for (uint32_t place = 1; place <= count; place++)
        if (link_of(node, place))
            prefetch_frame(link_of(node, place)->inbox.head);
    for (uint32_t place = 1; place <= count; place++)
        if (link_of(node, place))
            prefetch_frame(link_of(node, place)->inbox.head->next);
    if (count >= node->device->port_count / 4)
        prefetch_outputs(node);
}

void node_run(struct node *node, struct frame_cache *frames, mrc_time end)
{
    struct device *device = node->device;
    device->frames = frames;
    for (mrc_time now; (now = timers_next(&node->timers)) < end;) {
        uint32_t rank = timers_first(&node->timers)->rank;
        if (rank < RANK_ARRIVAL)
            depart(node, rank, now);
        else if (rank < RANK_DEVICE)
            arrive(node, rank - RANK_ARRIVAL, now);
        else if (rank == RANK_DEVICE)
            device->ops->handle_timeout(device, now);
        else
            flow_handle_timeout(device, now);
        while (device->woken_count) {
            unsigned port = take_woken(device);
            if (node->ports[port].out->busy_until <= now)
                depart(node, port, now);
            else
                node_wake_link(node->ports[port].out, now);
        }
        follow_deadline(node);
    }
}

void node_review(struct node *node, mrc_time now)
{
    while (node->device->woken_count)
        node_wake_link(node->ports[take_woken(node->device)].out, now);
    follow_deadline(node);
}
