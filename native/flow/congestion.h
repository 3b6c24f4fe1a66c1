/* What congestion costs a pipe beyond its fair rate, and how far that estimate may be off.
 *
 * Max-min fairness is only what congestion control aims at. Whenever a pipe gets a new rate,
 * congestion.c looks at what holds it back, and notes its *exposure* to each condition in which the
 * packet engine is known to depart from that rate. Exposures add up for as long as the pipe stays
 * busy. They give the delay of its last byte, and its *doubt*: the time by which it may really end
 * sooner or later. The schedule passes doubt on from each op to those that wait for it (see
 * `lateness_ps` in schedule/network.h), and Python refuses a run whose end is in too much doubt. */
#pragma once

#include "base/base.h"

struct delivery;
struct pipe;

/* A transport's fitted constants. RTTS are base round trips. */
struct congestion_cost {
    double waste; /* the part of its fair rate that a pipe loses on a link between switches */
    /* The transfers on such a link drift apart like a random walk, and the last cannot use all the
     * room that the others leave. It ends late by this many round trips, times the root of the
     * round trips that it has lasted. The second is for one that began at a time of its own. */
    double unfairness, unfairness_apart;
    double onset_rtts;    /* that it loses at its start, for each halving of its first rate */
    double settling_rtts; /* until its backlog has drained; 0 if nothing drains it */
};

enum exposure {
    TO_DRIFT,      /* in units of `unfairness` */
    TO_OVERLOAD,   /* a switch holds it well below the rate of its port */
    TO_CLASSES,    /* another traffic class shares its bottleneck */
    TO_UNEVEN,     /* as a share of the time that is in doubt */
    TO_POLICY,     /* the same, as a path policy other than the default steers it over full links */
    TO_FLOWLETS,   /* the same, as its flowlets may collide with others */
    TO_FROZEN_EVS, /* the same, as REPS may keep to a few EVs after a loss */
    TO_EV_DRAW,    /* the same, as chance may put too many EVs on one of its links */
    TO_SKEW,       /* the same, as some QPs of its collective may get far ahead of the others */
    TO_SHARING,    /* the part of its rate that other traffic takes */
    TO_OVERLAP,    /* the same, for a collective among traffic that began at another time */
    TO_FAR_RIVALS, /* the same, for a transfer among others with longer paths */
    TO_FAN_IN,     /* very many QPs of its all-to-all meet at a NIC with several ports */
    TO_FULL_LINKS, /* it crosses links between switches that are nearly full */
    TO_SLOW_LINK, /* the round trips for which its packets queue before a slow link between switches
                   */
    TO_SLOW_PORT, /* the same before a slow port, from which it may divert packets to other planes
                   */
    TO_CROWD,     /* many QPs with small windows share its bottleneck */
    TO_FAULT,     /* some of its usual paths are slow or dead */
    TO_BACKLOGS,  /* its share of a lossless link turns on the port by which it comes */
    TO_PAUSES,    /* the part of its rate that head-of-line blocking would take */
    TO_RIVALS,    /* its rate depends on how fairly it shares with other traffic */
    /* Shares of the time that are in doubt; see margins.h. */
    MARGIN_OF_SHARING,
    MARGIN_IF_OUTLASTED,
    MARGIN_OF_COLLECTIVE,
    MARGIN_OF_FAULTS,
    MARGIN_OF_POLICY,
    EXPOSURES
};

struct exposures {
    float now[EXPOSURES];       /* most are from 0 to about 1 */
    double total_ps[EXPOSURES]; /* their integrals, since the pipe was last idle */
    mrc_time waited_ps;         /* for a path, in that time */
    double stretched_ps; /* by how much faults would have lengthened what a collective had done */
};

/* The pipe has a new rate. Returns the part of it that is wasted. */
double congestion_assess(struct pipe *pipe);
/* The rest are for a pipe whose first part has just left. Its last byte is late by these two. */
double congestion_onset_ps(const struct pipe *pipe);
double congestion_lag_ps(const struct pipe *pipe);
/* In doubt.c. It also notes the causes in the pipe's network. `tail_ps` is the time until the part
 * would arrive over empty queues. */
mrc_time doubt_of_part(const struct delivery *delivery, struct pipe *pipe, double tail_ps);
/* A busy collective's solo rate has just fallen from `old_rate`, with this much work done. */
void doubt_note_slowing(struct pipe *pipe, double old_rate, double done);
