/* A node's event loop. */
#include "engine/node.h"

#include "engine/tally.h"
#include "port/flow_control.h"

#include <stdlib.h>

void node_init(struct node *node)
{
    node->port_count = node->device->port_count;
    node->sent = (struct link **)allocate(node->port_count, sizeof(void *));
    node->to_carry = (struct link **)allocate(node->port_count, sizeof(void *));
    node->awaited = allocate((node->port_count + 63) / 64, sizeof *node->awaited);
    agenda_init(&node->departures, node->port_count);
    node->is_host = node->index < node->device->config->hosts;
    node->next_arrival = node->device_deadline = node->flow_deadline = NEVER;
}

void node_free(struct node *node)
{
    if (node->device && node->device->flow_control)
        flow_detach(node->device);
    if (node->device)
        device_destroy(node->device);
    agenda_free(&node->departures);
    free(node->awaited);
    free((void *)node->sent);
    free((void *)node->to_carry);
    free(node->ports);
}

void node_wake_link(struct link *link, mrc_time now)
{
    struct agenda *agenda = &link->from->departures;
    if (agenda_time(agenda, link->from_port) == NEVER)
        agenda_set(agenda, link->from_port, MAX(now, link->busy_until));
}

static struct frame *poll_frame(struct device *device, unsigned port, mrc_time now)
{
    if (device->flow_control)
        return flow_poll_frame(device, port, now);
    return device->ops->poll_frame(device, port, now);
}

static void depart(struct node *node, unsigned port, mrc_time now)
{
    struct device *device = node->device;
    struct link *link = node->ports[port].out;
    struct frame *frame = link->has_strays ? link_take_stray(link) : poll_frame(device, port, now);
    if (frame)
        link_transmit(link, device->config, device->frames, frame, now);
    bool more = frame && (link->has_strays || device->ports[port].backlog);
    if (more || agenda_time(&node->departures, port) != NEVER)
        agenda_set(&node->departures, port, more ? link->busy_until : NEVER);
}

enum { FRAMES_EXPECTED = 5 }; /* how many arrivals before its own a device may look at a frame */

/* Counts this arrival and the next, if there is one. The device has changed neither frame yet. */
static void tally_pair(const struct node *node, const struct arrival *arrival, bool has_next)
{
    const struct mrc_sampling *sampling = &node->device->config->sampling;
    struct link *link = node->ports[arrival_port(arrival)].in;
    if (has_next)
        tally_two_frames(sampling,
                         (struct link *[]){link, node->ports[arrival_port(arrival + 1)].in},
                         (struct frame *[]){arrival[0].frame, arrival[1].frame});
    else
        tally_frame(sampling, link, arrival->frame);
}

static void arrive(struct node *node, const struct arrivals *arrivals, uint32_t index, mrc_time now)
{
    struct device *device = node->device;
    const struct arrival *arrival = &arrivals->items[index];
    const uint32_t later = arrivals->count - index - 1;
    if (later >= ARRIVALS_AHEAD)
        node_prefetch_arrival(node, arrival + ARRIVALS_AHEAD);
    if (device->expects_frames && later >= FRAMES_EXPECTED)
        device->ops->expect_frame(device, arrival[FRAMES_EXPECTED].frame);
    const unsigned port = arrival_port(arrival);
    if (index % 2 == 0)
        tally_pair(node, arrival, later > 0);
    if (!device->flow_control || !flow_handle_frame(device, port, arrival->frame, now))
        device->ops->handle_frame(device, port, arrival->frame, now);
}

static unsigned take_woken(struct device *device)
{
    unsigned port = device->woken[--device->woken_count];
    device->ports[port].woken = false;
    return port;
}

static void follow_deadline(struct node *node)
{
    node->device_deadline = node->device->deadline;
    if (node->device->flow_control)
        node->flow_deadline = timers_next(&node->device->flow_control->timers);
}

static mrc_time time_of_arrival(const struct arrivals *arrivals, uint32_t index)
{
    return index < arrivals->count ? arrivals->items[index].frame->time : NEVER;
}

uint32_t node_run(struct node *node, const struct arrivals *arrivals, struct frame_cache *frames,
                  mrc_time end)
{
    struct device *device = node->device;
    device->frames = frames;
    if (device->expects_frames)
        for (uint32_t index = 0; index < MIN(arrivals->count, FRAMES_EXPECTED); index++)
            device->ops->expect_frame(device, arrivals->items[index].frame);
    mrc_time latest = 0;
    mrc_time arrival_ps = time_of_arrival(arrivals, 0);
    for (uint32_t events = 0, arrived = 0;; events++) {
        const mrc_time now = MIN(arrival_ps, node_next_deadline(node));
        if (now >= end)
            return events;
        CHECK(now >= latest);
        latest = now;
        if (agenda_next(&node->departures) == now) {
            depart(node, agenda_first_slot(&node->departures), now);
        } else if (arrival_ps == now) {
            arrival_ps = time_of_arrival(arrivals, arrived + 1);
            arrive(node, arrivals, arrived++, now);
        } else if (node->device_deadline == now) {
            device->ops->handle_timeout(device, now);
        } else {
            flow_handle_timeout(device, now);
        }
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
