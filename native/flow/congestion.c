/* congestion.h explains this. Its constants were fitted with tools/flow_error.py. */
#include "flow/flow_network.h"
#include "flow/margins.h"
#include "flow/model.h"
#include "flow/spraying.h"

#include <math.h>

/* A transfer that lasts this many times the cost of an onset pays half of that cost. */
static const double ONSET_SPREAD = 5;
static const double DRIFT_ONSET_RTTS = 8;
/* Sprayed packets meet short queues by chance, on links that are only just full. */
static const double FULL_LINK_RTTS = 0.8;
static const float BACKLOGS_OF_ALL_TO_ALL = 0.9F;
/* See skew_of: shares of the time that are in doubt, and the overloads from which the second is. */
static const float SKEW_BY_SLOW_LINK = 0.25F, SKEW_BY_OVERLOAD = 0.15F;
static const double SLIGHT_OVERLOAD = 1.05, OVERLOAD_OF_TREE = 1.5, OVERLOAD_OF_ALL_TO_ALL = 2.1;

/* A lossless switch shares a full link among its ports, and not among QPs. That matters where no
 * congestion control evens it out, and less in an all-to-all, whose QPs come from many ports. */
static float backlogs_of(const struct pipe *pipe, struct rivals rivals)
{
    const struct flow_engine *flow = flow_of(pipe);
    const struct use *use = pipe_bottleneck(pipe);
    if (pipe->group)
        return !pipe->group->is_ring && use->qps >= MANY_QPS ? BACKLOGS_OF_ALL_TO_ALL : 0;
    if (flow->congestion.settling_rtts > 0)
        return 0;
    return (float)(slowdown_of(flow, use->resource->link) > 1 ||
                   (rivals.pipes > 1 && fullness_of(pipe).crossings > 1.5));
}

/* Where some links of an all-to-all are much fuller than the rest, their pauses hold back the QPs
 * that pass by. A slow link does that, and so do QPs that fall unevenly on a NIC's ports. */
static bool is_lopsided_all_to_all(const struct pipe *pipe)
{
    const struct flow_engine *flow = flow_of(pipe);
    if (!pipe->group || pipe->group->is_ring || is_tree(pipe))
        return false;
    return slowdown_of(flow, pipe_bottleneck(pipe)->resource->link) > 1 ||
           (flow->config->planes > 1 && !flow->config->stripes);
}

/* A pipe moves all the QPs of a collective at one rate, but only those of a ring really keep step.
 * The others drift apart where some meet a slow link, or where NSCC shares out overloaded links.
 * Messages that share a slow link drift apart too, and others wait for them. */
static float skew_of(const struct pipe *pipe, struct rivals rivals, bool is_at_switch)
{
    const struct reach *reach = &pipe->reach;
    if (!pipe->group)
        return !pipe->record && reach->meets_slow_link && rivals.pipes > 1 ? SKEW_BY_SLOW_LINK : 0;
    if (pipe->group->is_ring)
        return 0;
    if (reach->meets_slow_link)
        return SKEW_BY_SLOW_LINK;
    if (!is_at_switch || flow_of(pipe)->model->is_lossless)
        return 0;
    const double overload = overload_of(pipe);
    /* Where the NICs' ports are nearly as full as the links, QPs lose time at both in turn. */
    const bool is_bursty = flow_of(pipe)->config->planes > 1 || reach->passage.is_degraded;
    const bool fills_both = is_bursty && overload > SLIGHT_OVERLOAD && overload <= OVERLOAD_OF_TREE;
    const double harmless = is_tree(pipe) ? OVERLOAD_OF_TREE : OVERLOAD_OF_ALL_TO_ALL;
    return fills_both || overload > harmless ? SKEW_BY_OVERLOAD : 0;
}

static void assess_pauses(const struct pipe *pipe, struct rivals rivals, bool is_at_switch,
                          float *exposed)
{
    const struct flow_engine *flow = flow_of(pipe);
    if (rivals.pipes > 1) /* a slow link's queue takes longer to drain */
        exposed[TO_OVERLOAD] *= (float)slowdown_of(flow, pipe_bottleneck(pipe)->resource->link);
    exposed[TO_UNEVEN] = pipe->reach.doubt;
    if (!flow->model->sprays && is_lopsided_all_to_all(pipe))
        exposed[TO_BACKLOGS] = BACKLOGS_OF_ALL_TO_ALL;
    else if (!flow->model->sprays && is_at_switch)
        exposed[TO_BACKLOGS] = backlogs_of(pipe, rivals);
}

/* `exposed` is zeroed. */
static double assess(struct pipe *pipe, float *exposed)
{
    const struct flow_engine *flow = flow_of(pipe);
    const struct congestion_cost *cost = &flow->congestion;
    const struct resource *resource = pipe_bottleneck(pipe)->resource;
    const double overload = overload_of(pipe), severity = MIN(2 * (overload - 1), 1);
    const bool is_at_switch = joins_switches(pipe, resource);
    const bool rivals_matter = is_at_switch || pipe->claim.limit;
    const struct rivals rivals = rivals_matter ? rivals_at(pipe, resource) : (struct rivals){0};
    if (pipe->most_overload > 0)
        pipe->most_overload = MAX(pipe->most_overload, overload);
    exposed[TO_RIVALS] = (float)(pipe->record && pipe->claim.limit &&
                                 (!resource->is_senders || rivals.go_elsewhere));
    /* Close to a third of the binary logarithm, whose last bit could differ between C libraries. */
    const double qps = MIN(MAX(rivals.qps, 1), CROWD), crowding = 9 * (qps - 1) / (7 * (qps + 1));
    if (is_at_switch) {
        const bool is_in_step = rivals.in_step > 1 || pipe->group;
        const double unfairness = is_in_step ? cost->unfairness : cost->unfairness_apart;
        /* Where each keeps to one path, a pipe's own QPs on a link make up for each other. */
        const double own_qps = flow->model->sprays ? 1 : sqrt(pipe_bottleneck(pipe)->qps);
        exposed[TO_DRIFT] = (float)(unfairness * severity * crowding / own_qps);
        exposed[TO_OVERLOAD] = (float)severity;
    } else {
        exposed[TO_OVERLOAD] = (float)((overload - 1) / (MOST_OVERLOAD - 1));
    }
    exposed[TO_SKEW] = skew_of(pipe, rivals, is_at_switch);
    double waste = is_at_switch ? cost->waste * severity * crowding : 0;
    if (flow->model->is_lossless)
        assess_pauses(pipe, rivals, is_at_switch, exposed);
    else
        waste += spraying_assess(pipe, rivals, exposed);
    margins_assess(pipe, rivals, exposed);
    return waste;
}

double congestion_assess(struct pipe *pipe)
{
    float exposed[EXPOSURES] = {0};
    const bool is_in_server = pipe_bottleneck(pipe)->resource->link == NO_LINK;
    const double waste = is_in_server ? 0 : assess(pipe, exposed);
    for (enum exposure kind = 0; kind < EXPOSURES; kind++)
        pipe->is_exposed |= exposed[kind] > 0;
    if (pipe->is_exposed)
        memcpy(pipe->exposures.now, exposed, sizeof exposed);
    return waste;
}

/* A sender begins at its full rate. If that overloads a switch, congestion control cuts too deep at
 * first, and takes some round trips to recover. A transfer that is over sooner loses less. */
double congestion_onset_ps(const struct pipe *pipe)
{
    if (pipe->most_overload <= 1)
        return 0;
    const struct flow_engine *flow = flow_of(pipe);
    const double halvings = 3 * (pipe->most_overload - 1) / (pipe->most_overload + 1);
    const double full_ps =
        flow->congestion.onset_rtts * (double)flow->config->base_rtt_ps * halvings;
    const double sending_ps = (double)(pipe->since - pipe->part_began);
    return full_ps * sending_ps / (sending_ps + ONSET_SPREAD * full_ps + 1);
}

double congestion_lag_ps(const struct pipe *pipe)
{
    if (!pipe->is_exposed)
        return 0;
    const double rtt_ps = (double)flow_of(pipe)->config->base_rtt_ps;
    const double rtts = (double)(pipe->since - pipe->busy_since) / rtt_ps;
    const double *exposed_ps = pipe->exposures.total_ps;
    const double queues_ps = exposed_ps[TO_SLOW_LINK] + FULL_LINK_RTTS * exposed_ps[TO_FULL_LINKS] *
                                                            rtts / (rtts + DRIFT_ONSET_RTTS);
    return exposed_ps[TO_DRIFT] / sqrt(rtts + DRIFT_ONSET_RTTS) + queues_ps / (rtts + 1);
}
