/* From a pipe's exposures to its doubt; see congestion.h.
 *
 * The constants were chosen on the seeds that tools/flow_error.py calls `fit`, so that a run's
 * doubt is about the largest error of its kind. Most refused runs would therefore have been within
 * the bound.
 *
 * To study a miss, rerun it with --noise first: the packet engine may itself vary by as much. Then
 * change one setting at a time under both engines, to find the condition that parts them.
 *
 * RTTS are base round trips, once for each
 * transfer. A SHARE is of the time for which the exposure lasts. */
#include "flow/flow_network.h"
#include "flow/margins.h"
#include "flow/model.h"
#include "schedule/schedule.h"

#include <math.h>

/* A cost that comes once for each transfer is half paid by one that lasts this long. One that is
 * over within a round trip pays little, since the queues have room for it. */
static const double HALF_PAID_RTTS = 8;

/* With windows and trims. An onset's doubt is a multiple of its estimate. */
static const double OVERLOAD_RTTS = 5, SHARING_RTTS = 7, CLASSES_RTTS = 32, CROWD_RTTS = 25;
static const double OVERLAP_RTTS = 25, FAN_IN_RTTS = 10;
/* A near sender gains on far ones slowly. It has half of its lead after this many round trips. */
static const double NEARNESS_SHARE = 0.3, NEARNESS_HALF_RTTS = 600;
static const double ONSETS = 0.7;
/* Of a transfer's latency over empty queues, if it meets full links or is a tree. */
static const double TAILS = 0.6;
/* A slow link's queue delays a ring once, and this many times more for each of its hops. */
static const double SLOW_QUEUES_PER_HOP = 0.15;
static const double SLOW_PORT_QUEUES = 2; /* that a transfer may avoid by way of other planes */
static const double MOST_FROZEN_PS = 3e9; /* REPS thaws after 10 ms */
static const double STARVED_SHARE = 0.22, MOST_STARVED_RTTS = 220;
static const double FAULT_RTTS = 8, FAULT_RTTS_WITHOUT_TRIMMING = 35;

/* With pauses. DRIFT is in the units of `unfairness`, and TIMEOUTS in its latest timeout. */
enum { MOST_FIRST_TIMEOUTS = 4 };
static const double PAUSED_OVERLOAD_RTTS = 2.5, PAUSED_ONSETS = 1, PAUSED_DRIFT = 1;
static const double PAUSES_SHARE = 2, BACKLOGS_SHARE = 0.18, TIMEOUTS = 0.6;

static const double FIRST_HOPS = 0.7; /* see skew_ps */

/* See doubt_note_slowing. */
static const double STRETCHES_OF_TREE = 0.4, STRETCHES_OF_ALL_TO_ALL = 0.6;

/* An exposure times `once` is one round trip if it lasted throughout a long transfer. */
static void doubt_with_windows(const struct pipe *pipe, double once, double onset_ps,
                               double *doubt_ps)
{
    const struct mrc_config *config = flow_of(pipe)->config;
    const double *exposed_ps = pipe->exposures.total_ps, rtt_ps = (double)config->base_rtt_ps;
    const double fault_rtts = config->trimming ? FAULT_RTTS : FAULT_RTTS_WITHOUT_TRIMMING;
    doubt_ps[MRC_DOUBT_SHORT] =
        ONSETS * onset_ps +
        once * (OVERLOAD_RTTS * exposed_ps[TO_OVERLOAD] + SHARING_RTTS * exposed_ps[TO_SHARING] +
                CLASSES_RTTS * exposed_ps[TO_CLASSES] + CROWD_RTTS * exposed_ps[TO_CROWD] +
                OVERLAP_RTTS * exposed_ps[TO_OVERLAP] + FAN_IN_RTTS * exposed_ps[TO_FAN_IN]);
    doubt_ps[MRC_DOUBT_POLICY] =
        exposed_ps[TO_POLICY] + MIN(exposed_ps[TO_FROZEN_EVS], MOST_FROZEN_PS);
    doubt_ps[MRC_DOUBT_FLOWLETS] = exposed_ps[TO_FLOWLETS];
    doubt_ps[MRC_DOUBT_EV_DRAW] = exposed_ps[TO_EV_DRAW];
    const double near_ps = exposed_ps[TO_FAR_RIVALS];
    doubt_ps[MRC_DOUBT_NEARNESS] =
        NEARNESS_SHARE * near_ps * near_ps / (near_ps + NEARNESS_HALF_RTTS * rtt_ps);
    doubt_ps[MRC_DOUBT_CROWD] =
        MIN(STARVED_SHARE * exposed_ps[TO_CROWD], MOST_STARVED_RTTS * rtt_ps);
    doubt_ps[MRC_DOUBT_RECOVERY] =
        once * fault_rtts * exposed_ps[TO_FAULT] + (double)pipe->exposures.waited_ps;
}

/* Of the time for which a transfer's last packets wait in queues. */
static void doubt_queues(const struct pipe *pipe, double rtts, double tail_ps, double *doubt_ps)
{
    const double *exposed_ps = pipe->exposures.total_ps;
    const double full_share =
        exposed_ps[TO_FULL_LINKS] / (double)MAX(pipe->since - pipe->busy_since, 1);
    doubt_ps[MRC_DOUBT_SHORT] += TAILS * MIN(rtts, 1) * tail_ps * (is_tree(pipe) ? 1 : full_share);
    const double hops = pipe->group && pipe->group->is_ring ? pipe->group->depth : 0;
    const double slow_ps = exposed_ps[TO_SLOW_LINK] * (1 + SLOW_QUEUES_PER_HOP * hops) +
                           SLOW_PORT_QUEUES * exposed_ps[TO_SLOW_PORT];
    doubt_ps[MRC_DOUBT_RECOVERY] += slow_ps / (rtts + 1);
}

/* An outage that ends just before a retry may really end just after it. That grows unlikely as the
 * timeouts grow longer. */
static mrc_time latest_timeout_ps(const struct pipe *pipe)
{
    const mrc_time first_ps = flow_of(pipe)->config->first_timeout_ps;
    return MIN(MAX(pipe->recovery.wait_ps, first_ps), MOST_FIRST_TIMEOUTS * first_ps);
}

static void doubt_with_pauses(const struct pipe *pipe, double once, double onset_ps,
                              double *doubt_ps)
{
    const struct flow_engine *flow = flow_of(pipe);
    const double *exposed_ps = pipe->exposures.total_ps;
    const double drift = flow->congestion.settling_rtts > 0 ? PAUSED_DRIFT * sqrt(once) : 0;
    doubt_ps[MRC_DOUBT_SHORT] =
        PAUSED_ONSETS * onset_ps + (PAUSED_OVERLOAD_RTTS * once + drift) * exposed_ps[TO_OVERLOAD];
    doubt_ps[MRC_DOUBT_BLOCKING] =
        PAUSES_SHARE * exposed_ps[TO_PAUSES] + BACKLOGS_SHARE * exposed_ps[TO_BACKLOGS];
    if (!pipe->exposures.waited_ps)
        return;
    doubt_ps[MRC_DOUBT_RECOVERY] = TIMEOUTS * (double)latest_timeout_ps(pipe);
    /* Detours can deadlock until a watchdog drops packets, which costs one more of its timeouts. */
    if (pipe->reach.takes_detour)
        doubt_ps[MRC_DOUBT_RECOVERY] += (double)pipe->recovery.wait_ps;
}

/* The slow or dead link that has made the pipe's paths uneven, or NO_LINK. */
static uint32_t uneven_link_of(const struct pipe *pipe)
{
    const struct mrc_bottleneck *held_by = pipe_held_by(pipe);
    if (held_by->link != NO_LINK && flow_of(pipe)->bundles.states[held_by->link].rate_bps)
        return held_by->link;
    return held_by->impaired_link ? held_by->impaired_link - 1 : NO_LINK;
}

/* The QPs of a ring wait for each other, but those of other collectives do not. So the one that a
 * fault slows may really be ahead of the pipe, or behind it, by a part of what has been done. */
void doubt_note_slowing(struct pipe *pipe, double old_rate, double done)
{
    if (pipe->group->is_ring)
        return;
    const double work = MAX(MIN(done, pipe->left), 0);
    pipe->exposures.stretched_ps += work * (1 / pipe->claim.solo_rate - 1 / old_rate);
    pipe->is_exposed = true;
}

/* A collective begins here when its last rank has come. Really the early ranks send before that,
 * which saves time if what holds it back is a congested link, and not the last rank's own port. It
 * costs time if a ring's first hop takes the port on which the last rank still awaits its input. */
static double skew_ps(const struct pipe *pipe, mrc_time head_start_ps)
{
    const double *exposed_ps = pipe->exposures.total_ps;
    const bool is_ring = pipe->group && pipe->group->is_ring;
    const double first_hop_ps =
        is_ring ? FIRST_HOPS * (double)(pipe->since - pipe->part_began) / pipe->group->depth : 0;
    return exposed_ps[TO_SKEW] +
           MIN((double)head_start_ps, MAX(exposed_ps[TO_OVERLOAD], first_hop_ps));
}

mrc_time doubt_of_part(const struct delivery *delivery, struct pipe *pipe, double tail_ps)
{
    if (!pipe->is_exposed && pipe->most_overload <= 1 && !pipe->group)
        return 0;
    const struct flow_engine *flow = flow_of(pipe);
    const double rtts =
        (double)(pipe->since - pipe->busy_since) / (double)flow->config->base_rtt_ps;
    const double overflow = rtts / (rtts + 1), once = overflow / (rtts + HALF_PAID_RTTS);
    const double onset_ps = overflow * congestion_onset_ps(pipe);
    double doubt_ps[MRC_DOUBTS] = {[MRC_DOUBT_UNEVEN] = pipe->exposures.total_ps[TO_UNEVEN]};
    if (flow->model->is_lossless) {
        doubt_with_pauses(pipe, once, onset_ps, doubt_ps);
    } else {
        doubt_with_windows(pipe, once, onset_ps, doubt_ps);
        doubt_queues(pipe, rtts, tail_ps, doubt_ps);
    }
    doubt_ps[MRC_DOUBT_SLOWED] = pipe->exposures.stretched_ps *
                                 (is_tree(pipe) ? STRETCHES_OF_TREE : STRETCHES_OF_ALL_TO_ALL);
    doubt_ps[MRC_DOUBT_SKEW] = skew_ps(pipe, delivery->head_start_ps);
    margins_add(delivery, pipe, tail_ps, doubt_ps);
    struct mrc_doubts *doubts = &pipe->network->doubts;
    /* What unfair sharing takes from one transfer it gives to another, so their sum is spared. */
    doubts->lateness_ps -= doubt_ps[MRC_DOUBT_SHARING] / delivery->set->pipe_count;
    if (doubt_ps[MRC_DOUBT_UNEVEN] > doubts->largest_ps[MRC_DOUBT_UNEVEN])
        doubts->uneven_link = uneven_link_of(pipe);
    double sum_ps = 0;
    for (enum mrc_doubt cause = 0; cause < MRC_DOUBTS; cause++) {
        doubts->largest_ps[cause] = MAX(doubts->largest_ps[cause], doubt_ps[cause]);
        sum_ps += doubt_ps[cause];
    }
    return (mrc_time)MIN(sum_ps, (double)(NEVER / 8));
}

struct mrc_doubts mrc_flow_doubts(const struct schedule *schedule)
{
    struct mrc_doubts doubts = flow_network_of(schedule->network)->doubts;
    doubts.latest_end = schedule->latest_end;
    return doubts;
}
