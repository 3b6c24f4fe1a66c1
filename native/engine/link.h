/* One direction of a cable. The sender fills its outbox, the wire carries that to its inbox, and
 * the receiver takes each frame from there in the window in which it is due. */
#pragma once

#include "base/frame.h"
#include "base/random.h"
#include "base/series.h"

struct node;

/* What a link needs only once it has had a fault, a rule or a stray. Most links never do. */
struct link_extras {
    struct mrc_impairment impairment;
    int32_t cuts; /* see mrc_links_cut */
    uint32_t rule_count, stray_count;
    struct mrc_rule **rules;
    struct frame_list strays; /* frames that did not come from the device */
    uint64_t fault_dropped, corrupted;
};

struct link {
    /* One cache line for the sending node. */
    _Alignas(CACHE_LINE) mrc_time busy_until;
    mrc_time last_arrival, latency_ps;
    uint64_t ps_per_byte; /* with 16 bits of fraction */
    struct frame_list outbox;
    struct node *from;
    uint16_t from_port, to_port;
    bool has_strays : 1;
    bool troubled : 1; /* it has a fault or a rule */
    bool awaits_wire, dark;
    bool reordered; /* a rule has delayed a frame, at some time */

    /* One for the receiving node, which ends with the series' open bin. */
    struct node *to;
    struct frame_list inbox;
    uint64_t digest, frames, bytes;
    struct series load;

    /* Seldom touched. */
    struct link_extras *extras; /* NULL until it needs them */
    struct random random;
    uint64_t wire_lost, foreign;
    int from_ifindex, to_ifindex;
};

_Static_assert(offsetof(struct link, to) == CACHE_LINE, "one line for the sender");
_Static_assert(sizeof(struct link) / CACHE_LINE <= 3, "a large fabric has millions");

/* Allocates them at the first call. */
struct link_extras *link_extras(struct link *link);
void link_release(struct link *link);
void link_set_rate(struct link *link, uint64_t rate_bps);
void link_impair(struct link *link, const struct mrc_impairment *impairment);
/* Sets `troubled` again, after a change of its cuts or its rules. */
void link_review_trouble(struct link *link);
/* Serialises the frame from `now`, when the link is free, and applies its faults and rules. */
void link_transmit(struct link *link, const struct mrc_config *config, struct frame_cache *frames,
                   struct frame *frame, mrc_time now);
/* For the wire: the frame is at the far end, and waits there for its time. */
void link_deliver(struct link *link, struct frame *frame);
/* Delivers the whole outbox in that way. */
void link_deliver_outbox(struct link *link);

/* Queues an injected or foreign frame to go ahead of the device's own. False if too many wait. */
bool link_add_stray(struct link *link, struct frame *frame);
struct frame *link_take_stray(struct link *link);
