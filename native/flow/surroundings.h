/* What a sending pipe meets on its links, at the present rates. */
#pragma once

#include "flow/pipe.h"

static const double MOST_OVERLOAD = 8; /* more than this costs no more */
static const double FULL = 0.95;       /* of a link's capacity */
/* With this many QPs on a link, the last ends as late as with any number. */
enum { CROWD = 8 };
enum { MANY_QPS = 6 }; /* of one collective, on one link */

/* From a sample of the users of a pipe's bottleneck. */
struct rivals {
    uint32_t pipes, qps;
    uint32_t in_step; /* transfers and collectives that began when this one did, and itself */
    bool go_elsewhere;
    bool are_staggered;     /* one of them began at another time */
    bool come_from_farther; /* one of them has much longer paths */
};

/* Of the links between switches that a pipe uses. */
struct fullness {
    bool is_any_nearly_full;
    bool is_any_shared; /* by two QPs or more */
    double crossings; /* how many full ones a packet of the bottleneck's host crosses, on average */
    /* Of the slowest link that would overflow if it got as much as a healthy one; otherwise 1. */
    double slowdown;
    /* By what share the fullest link may be overloaded, where EVs fall on links by chance. */
    double chance_overload;
};

/* The share of its time that it loses to rivals. */
static inline double taken_from(const struct pipe *pipe)
{
    return 1 - pipe->claim.rate / pipe->claim.solo_rate;
}

/* Whether another traffic class takes a part of the resource's links. */
static inline bool carries_other_class(const struct resource *resource)
{
    return resource->capacity < FULL * resource->whole_capacity;
}

struct rivals rivals_at(const struct pipe *pipe, const struct resource *resource);
struct fullness fullness_of(const struct pipe *pipe);
/* Whether it shares a receiver's port that is nearly full, and not slow, with other pipes. */
bool competes_for_receiver(const struct pipe *pipe);
/* By what ratio the senders' ports could outrun the switch that holds the pipe back; at least 1. */
double overload_of(const struct pipe *pipe);
/* A link's usual rate over its present one. For a host's link, the usual rate is `link_rate`, so
 * that a slow cable counts as a slow fault does. */
double slowdown_of(const struct flow_engine *flow, uint32_t link);
