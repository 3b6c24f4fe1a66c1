/* The flow engine as Python sees it. It is a `struct engine` without NICs, switches or frames, and
 * takes the calls for schedules, faults and links' counters. cffi reads this file after mrc.h. */
#pragma once

#include "mrc_results.h"
#include "mrc_timeline.h"

struct pipe;

/* What a write costs on the wire. */
struct mrc_packet_sizes {
    uint32_t mtu;
    uint32_t overhead_bytes[MRC_MAX_USIDS]; /* of a packet, by the switches on its path */
    double reply_bytes;                     /* that come back for each packet */
};

struct engine *mrc_flow_engine_create(const struct mrc_config *config,
                                      const struct mrc_graph_plan *plan,
                                      const struct mrc_packet_sizes *sizes);

/* All that one rank sends to another on one lane, in one run of a collective. */
struct mrc_hop {
    double share;      /* of the collective's `bytes` */
    uint32_t src, dst; /* places in the group's `ranks` */
    uint32_t lane;     /* counted from the group's `first_lane` */
    uint32_t is_local; /* it takes the links inside a server, and not the fabric */
};

/* Some ranks, and the way in which they carry out a collective of any size. */
struct mrc_group {
    const uint32_t *ranks;
    const struct mrc_hop *hops; /* in the order of their lanes */
    uint64_t server_rate_bps;
    /* For a message of a chain, on average: how many leave its rank with it, over the fabric and
     * over the server's links. */
    double fabric_messages, server_messages;
    uint32_t hop_count, first_lane;
    uint32_t depth; /* the most messages that wait for each other in a chain */
    bool is_ring;   /* every rank is in that chain from its start to its end */
};

/* Groups are numbered from 0, in the order of these calls. `struct mrc_collective` names one. */
void mrc_flow_add_group(struct engine *engine, struct schedule *schedule,
                        const struct mrc_group *group);

/* What stands for a pair of QPs of a flow. */
struct mrc_pipe_report {
    struct pipe *pipe;
    uint32_t qpn, peer_qpn;
    struct mrc_bottleneck bottleneck; /* over its whole life */
    bool has_waited;                  /* for most of its time, because of a fault */
    bool has_shared;                  /* other traffic slowed it at that bottleneck */
    mrc_time sending_ps, blocked_ps;  /* its time, and what head-of-line blocking would add */
    mrc_time rough_ps; /* its doubt, and the time for which it competed with other traffic */
    struct mrc_qp_stats stats; /* only bytes and timeouts are counted */
};

/* One for each connection of the schedule's flows, in the flows' order. Returns how many there are,
 * and writes at most `room`. */
uint32_t mrc_flow_pipes(const struct schedule *schedule, struct mrc_pipe_report *out,
                        uint32_t room);
/* The bytes that each received, for mrc_series_copy. */
void mrc_flow_find_pipe_series(struct pipe *const *pipes, size_t count, const struct series **out);

enum { MRC_SHORT_TRANSFER_BYTES = 1 << 20 }; /* below this, the error has not been measured */

struct mrc_flow_times {
    double short_ps, long_ps; /* the durations of all transfers of each kind, added up */
    mrc_time any_short_ps;    /* the time in which some short transfer was under way */
    mrc_time
        interrupted_at;  /* when a dead link last left some QP without a usual path, + 1; or 0 */
    bool has_close_call; /* a flow ended at about the time at which its one path died */
};

struct mrc_flow_times mrc_flow_times(const struct engine *engine);

/* Why a time may be off; see native/flow/congestion.h. */
enum mrc_doubt {
    MRC_DOUBT_SHORT,    /* a congested transfer ended before its rate had settled */
    MRC_DOUBT_UNEVEN,   /* only some of a QP's paths were full */
    MRC_DOUBT_POLICY,   /* a path policy other than the usual one chose the paths */
    MRC_DOUBT_FLOWLETS, /* flowlets may have collided */
    MRC_DOUBT_EV_DRAW,  /* chance may have put more EVs on some link than it can carry */
    MRC_DOUBT_NEARNESS, /* a sender may have got more of a link than those farther away */
    MRC_DOUBT_SLOWED,   /* a fault slowed a collective whose QPs had got unequally far */
    MRC_DOUBT_SKEW,     /* some ranks of a collective may have got far ahead of the others */
    MRC_DOUBT_CROWD,    /* many QPs with small windows shared links between switches */
    MRC_DOUBT_RECOVERY, /* QPs had to find out about a fault */
    MRC_DOUBT_BLOCKING, /* pauses would have held back traffic that the rates let through */
    MRC_DOUBT_SHARING,  /* a transfer may have got less of a link than its rivals */
    MRC_DOUBT_FAULTS,   /* traffic ran over paths that a fault had slowed or thinned out */
    MRC_DOUBT_CHAIN,    /* a ring's time was that of its hops in turn, on several QPs */
    MRC_DOUBTS
};

struct mrc_doubts {
    mrc_time latest_end;              /* at which the schedule might really have ended */
    double transfers_ps, lateness_ps; /* the transfers' durations, and their doubts, added up */
    double largest_ps[MRC_DOUBTS];    /* of one transfer, by cause */
    uint32_t uneven_link; /* whose fault made the paths uneven, or UINT32_MAX if their shape did */
};

struct mrc_doubts mrc_flow_doubts(const struct schedule *schedule);
