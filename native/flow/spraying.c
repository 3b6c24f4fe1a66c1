/* spraying.h explains this. Its constants were fitted with tools/flow_error.py. */
#include "flow/spraying.h"

#include "flow/flow_network.h"

/* MRC asks for an acknowledgement of every packet if a QP has only a few in flight, and the replies
 * take room from a collective's own data. The cost sets in between these two windows, in packets.
 * With a small part of one packet, the QPs also leave gaps. */
static const double SMALL_WINDOW = 2, LARGE_WINDOW = 5, REPLY_WASTE = 0.065;
static const double TINY_WINDOW = 0.2, TINY_WINDOW_WASTE = 0.08;
/* A load's imbalance is that of a typical link. The last of many transfers that began together
 * meets a fuller one, and a transfer that comes alone an emptier. */
static const double IMBALANCE_TOGETHER = 0.55, IMBALANCE_APART = -0.5;
/* The share of the time that is in doubt; see the functions that end in _share. */
static const double FAULT_DOUBT = 0.65, JOINED_PLANES_DOUBT = 0.15, PARTIAL_DOUBT = 0.06;
static const double SLOW_PATH_DOUBT = 0.18, MOST_OF_PATHS = 0.85;
static const double LOST_PATHS_DOUBT = 0.3, DEEP_OVERLOAD = 1.5;
static const double HANDICAP_DOUBT = 0.3, MILD_OVERLOAD = 1.1;
static const double RANDOM_DOUBT = 0.15, RTT_DOUBT = 0.4, REPS_DOUBT = 0.2;
static const double FROZEN_DOUBT = 0.35, FLOWLET_DOUBT = 0.6;
/* A fault counts as 1, or as half if no path is dead. It counts this much more if all were lost. */
static const double WEIGHT_OF_LOSS = 2;
/* Rivals at a host's port cause this part of the doubt that they would between switches. */
static const double WEIGHT_OF_PORT = 0.25;
static const double MOST_SLOWDOWN = 10;
enum { FEW_PLANES = 2 };

/* The packets that one QP through the bottleneck sends in a round trip. */
static double window_of(const struct pipe *pipe, const struct use *use)
{
    const struct flow_engine *flow = flow_of(pipe);
    const double rate = pipe->claim.rate * use->bytes / use->part_of_qp / use->qps;
    return rate * (double)flow->config->base_rtt_ps / flow->sizes.mtu;
}

static double reply_waste(const struct pipe *pipe, const struct use *use)
{
    if (!pipe->group || use->qps < MANY_QPS ||
        pipe->network->ranks[pipe->qps->src].sending_qps < MANY_QPS)
        return 0;
    const double window = window_of(pipe, use);
    const double smallness = (LARGE_WINDOW - window) / (LARGE_WINDOW - SMALL_WINDOW);
    return REPLY_WASTE * MIN(MAX(smallness, 0), 1) +
           TINY_WINDOW_WASTE * MIN(MAX(2 - window / TINY_WINDOW, 0), 1);
}

/* The queue before a slow port holds the window of one QP with few planes. More QPs or more planes
 * overflow it, and what is trimmed there is resent on other planes. So the port holds them back
 * less, or not at all. A ring is held back all the same, by the same port's other direction. */
static bool crowds_slow_port(const struct pipe *pipe, struct rivals rivals)
{
    const struct group *group = pipe->group;
    const struct use *use = pipe_bottleneck(pipe);
    const bool has_large_window =
        !group && !use->resource->is_senders && __builtin_popcount(pipe->reach.planes) > FEW_PLANES;
    return pipe->reach.has_uneven_ports &&
           (has_large_window || rivals.pipes > 1 || use->qps >= MANY_QPS ||
            (group && !group->is_ring && group->has_lanes));
}

/* A QP whose paths are not equally full moves some of its traffic to the freer ones. How much turns
 * on the order of its marks and trims. */
static double uneven_share(const struct pipe *pipe, struct rivals rivals, struct fullness fullness,
                           bool is_at_switch)
{
    const struct flow_engine *flow = flow_of(pipe);
    const uint32_t link = pipe_bottleneck(pipe)->resource->link;
    if (pipe->reach.is_in_doubt && (is_at_switch || slowdown_of(flow, link) > 1))
        return FAULT_DOUBT;
    if (!is_at_switch && crowds_slow_port(pipe, rivals))
        return FAULT_DOUBT;
    if (flow->config->graph->plan.planes_are_joined && fullness.is_any_nearly_full)
        return JOINED_PLANES_DOUBT;
    if (!is_at_switch || fullness.crossings >= MOST_OF_PATHS)
        return 0;
    return flow->bundles.states[link].rate_bps ? SLOW_PATH_DOUBT : PARTIAL_DOUBT;
}

/* On oversubscribed links, QPs that have lost paths get less than rivals that have all theirs. */
static double lost_paths_share(const struct pipe *pipe, bool is_at_switch)
{
    const double lost_share = pipe->reach.passage.lost_share;
    const bool competes = is_at_switch && lost_share > 0 && overload_of(pipe) > DEEP_OVERLOAD;
    return competes ? LOST_PATHS_DOUBT * lost_share : 0;
}

/* NSCC shares a full link by the QPs' windows. Those with a slow link or a plane too few have other
 * round trips and other windows than their rivals, and so get more or less than a fair share. */
static double handicap_share(const struct pipe *pipe, struct fullness fullness)
{
    const struct reach *reach = &pipe->reach;
    const bool competes_inside = fullness.is_any_nearly_full && fullness.is_any_shared;
    if (reach->meets_slow_link && (competes_inside || competes_for_receiver(pipe)))
        return HANDICAP_DOUBT;
    const bool is_overloaded = competes_inside && overload_of(pipe) > MILD_OVERLOAD;
    return reach->lacks_plane && is_overloaded ? HANDICAP_DOUBT : 0;
}

/* A pipe that a slow link holds back gets no new rate when rivals come, and so is not assessed
 * again. The newest user of the link that they have filled notes the handicap for it. */
static void note_handicapped_rivals(const struct pipe *pipe)
{
    const struct resource *resource = pipe_bottleneck(pipe)->resource;
    if (resource->is_senders || resource->users->claim != &pipe->claim ||
        slowdown_of(flow_of(pipe), resource->link) > 1)
        return;
    for (const struct use *use = resource->users->next; use; use = use->next) {
        struct pipe *rival = CONTAINER_OF(use->claim, struct pipe, claim);
        if (!rival->reach.meets_slow_link)
            continue;
        pipe_advance(rival);
        float *uneven = &rival->exposures.now[TO_UNEVEN];
        *uneven = MAX(*uneven, (float)HANDICAP_DOUBT);
        rival->is_exposed = true;
    }
}

bool spraying_has_usual_policy(const struct flow_engine *flow)
{
    return flow->policy == POLICY_SPRAY ||
           (flow->policy == POLICY_REPS && flow->config->transport == MRC_TRANSPORT_UET);
}

/* Another policy matters most on full links. The planes take turns under each, so that more planes
 * leave `rtt` less to do. */
static double policy_share(const struct flow_engine *flow)
{
    if (spraying_has_usual_policy(flow))
        return 0;
    if (flow->policy == POLICY_RTT)
        return RTT_DOUBT / flow->config->planes;
    return flow->policy == POLICY_RANDOM ? RANDOM_DOUBT : REPS_DOUBT;
}

static void assess_choice_of_paths(const struct pipe *pipe, struct rivals rivals,
                                   struct fullness fullness, float *exposed)
{
    const struct flow_engine *flow = flow_of(pipe);
    const double lost_share = pipe->reach.passage.lost_share;
    /* A flowlet stays on its link while it is busy, so two may collide, or one may take a slow
     * link. */
    if (flow->config->routing == MRC_ROUTING_FLOWLET &&
        (fullness.is_any_shared || fullness.slowdown > 1))
        exposed[TO_FLOWLETS] = (float)(FLOWLET_DOUBT * fullness.slowdown);
    if (fullness.is_any_nearly_full)
        exposed[TO_POLICY] = (float)policy_share(flow);
    /* REPS draws new EVs until its links are evenly full. The other policies keep theirs. */
    if (flow->policy != POLICY_REPS)
        exposed[TO_EV_DRAW] = (float)fullness.chance_overload;
    /* After a timeout, REPS keeps for a while to the few EVs that worked last. And where QPs meet,
     * marks make it draw new EVs, of which some lead to the dead link again. */
    const bool is_marked =
        fullness.is_any_nearly_full || rivals.pipes > 1 || pipe_bottleneck(pipe)->qps > 1;
    if (flow->policy == POLICY_REPS && lost_share > 0 && is_marked)
        exposed[TO_FROZEN_EVS] = (float)(FROZEN_DOUBT / flow->config->planes);
}

/* A full queue takes a round trip to drain, and so many more before a slow link. A packet that
 * would wait very long is taken for lost, and resent on another path. */
static float queueing_rtts(double slowdown)
{
    return (float)(MIN(slowdown, MOST_SLOWDOWN) - 1);
}

/* Fair rates know nothing of who came first, or from how far. But a collective's early ranks send
 * before its last has arrived, and so hold up the other traffic of a rank that is late already. And
 * NSCC gives a sender with a short round trip more than its share. */
static void assess_sharing(const struct pipe *pipe, struct rivals rivals, bool is_at_switch,
                           float *exposed)
{
    const struct use *use = pipe_bottleneck(pipe);
    const double taken = taken_from(pipe);
    exposed[TO_SHARING] = (float)(taken * (is_at_switch ? 1 : WEIGHT_OF_PORT));
    exposed[TO_CLASSES] = (float)carries_other_class(use->resource);
    if (pipe->group && rivals.are_staggered)
        exposed[TO_OVERLAP] = (float)taken;
    if (!pipe->group && rivals.are_staggered && rivals.come_from_farther &&
        !use->resource->is_senders)
        exposed[TO_FAR_RIVALS] = (float)taken;
    /* Each QP takes the planes in its own turn, so by chance many arrive on one port at once. */
    if (pipe->group && !pipe->group->is_ring && !is_at_switch && use->qps >= 2 * CROWD)
        exposed[TO_FAN_IN] = (float)(1 - 1.0 / flow_of(pipe)->config->planes);
}

double spraying_assess(const struct pipe *pipe, struct rivals rivals, float *exposed)
{
    const struct flow_engine *flow = flow_of(pipe);
    const struct use *use = pipe_bottleneck(pipe);
    const struct passage *passage = &pipe->reach.passage;
    const bool is_at_switch = joins_switches(pipe, use->resource);
    const struct fullness fullness = fullness_of(pipe);
    const double uneven = uneven_share(pipe, rivals, fullness, is_at_switch);
    const double unfair = MAX(lost_paths_share(pipe, is_at_switch), handicap_share(pipe, fullness));
    exposed[TO_UNEVEN] = (float)MAX(MAX(uneven, unfair), pipe->reach.doubt);
    if (pipe->claim.limit)
        note_handicapped_rivals(pipe);
    if (pipe->reach.has_choices)
        assess_choice_of_paths(pipe, rivals, fullness, exposed);
    if (passage->is_degraded)
        exposed[TO_FAULT] =
            (float)((passage->failed_at ? 1 : 0.5) + WEIGHT_OF_LOSS * passage->lost_share);
    exposed[TO_FULL_LINKS] = fullness.is_any_nearly_full;
    exposed[TO_SLOW_LINK] = queueing_rtts(fullness.slowdown);
    if (!is_at_switch && flow->config->planes > 1)
        exposed[TO_SLOW_PORT] = queueing_rtts(slowdown_of(flow, use->resource->link));
    assess_sharing(pipe, rivals, is_at_switch, exposed);
    if (is_at_switch && !pipe->group && rivals.qps > CROWD && window_of(pipe, use) < CROWD)
        exposed[TO_CROWD] = exposed[TO_OVERLOAD];
    const double factor = rivals.in_step > CROWD / 2          ? IMBALANCE_TOGETHER
                          : rivals.in_step > 1 || pipe->group ? 0
                                                              : IMBALANCE_APART;
    const double stretch = 1 + factor * (use->load / use->bytes - 1) / (use->load / use->bytes);
    return 1 - 1 / stretch + reply_waste(pipe, use);
}
