/* A device with its links and its own agenda. Within a window, no node affects another. */
#pragma once

#include "base/agenda.h"
#include "engine/arrivals.h"
#include "engine/link.h"
#include "port/device.h"

struct node_port {
    struct link *in, *out;
    mrc_time arrival; /* of the first frame in the inbox, if the port is in `awaited` */
};

struct node {
    struct device *device;
    struct node_port *ports;
    struct agenda departures; /* a slot for each port */
    uint64_t *awaited;        /* a bit for each port with a frame in its inbox */
    mrc_time next_arrival, device_deadline, flow_deadline;
    struct link **sent;     /* its links that have something new for the wire */
    struct link **to_carry; /* links toward it that wait for the wire */
    uint32_t sent_count, to_carry_count;
    uint32_t index, port_count;
    uint32_t recent_events; /* a guess at how many its next turn will have; see lookahead.c */
    uint8_t side;           /* see sides.h */
    bool is_host;
    bool has_strays; /* the wire found foreign frames on links toward it */
};

/* `ports` and the device must be in place. */
void node_init(struct node *node);
void node_free(struct node *node);
/* Takes the node's events before `end` in time order, and returns how many there were. At one
 * instant frames leave and then frames arrive, each by port. The two deadlines come last. */
uint32_t node_run(struct node *node, const struct arrivals *arrivals, struct frame_cache *frames,
                  mrc_time end);
/* After a call into the device from outside a window: puts what it now wants on the agenda. */
void node_review(struct node *node, mrc_time now);
/* Has the link's sender look for something to send, as soon as the link is free. */
void node_wake_link(struct link *link, mrc_time now);

/* When it next does something other than to receive a frame. */
static inline mrc_time node_next_deadline(const struct node *node)
{
    return MIN(agenda_next(&node->departures), MIN(node->device_deadline, node->flow_deadline));
}

/* When its next event is due. */
static inline mrc_time node_next(const struct node *node)
{
    return MIN(node->next_arrival, node_next_deadline(node));
}

/* The port's inbox has a new first frame, which arrives at `time`. */
static inline void node_set_arrival(struct node *node, unsigned port, mrc_time time)
{
    node->ports[port].arrival = time;
    node->awaited[port / 64] |= 1ULL << port % 64;
    node->next_arrival = MIN(node->next_arrival, time);
}

/* Each arriving frame is prefetched this many arrivals before its own. */
enum { ARRIVALS_AHEAD = 5 };

/* A NIC reads all that a small frame holds. */
static ALWAYS_INLINE void node_prefetch_arrival(const struct node *node,
                                                const struct arrival *arrival)
{
    frame_prefetch(arrival->frame);
    if (node->is_host)
        __builtin_prefetch(arrival->frame->bytes + SMALL_FRAME_BYTES - 1);
    __builtin_prefetch(&node->ports[arrival_port(arrival)].in->digest);
}

/* Those that come too early for node_run to prefetch. */
static ALWAYS_INLINE void node_prefetch_first_arrivals(const struct node *node,
                                                       const struct arrivals *arrivals)
{
    for (uint32_t index = 0; index < MIN(arrivals->count, ARRIVALS_AHEAD); index++)
        node_prefetch_arrival(node, &arrivals->items[index]);
}

static inline void node_note_sent(struct node *node, struct link *link)
{
    node->sent[node->sent_count++] = link;
}
