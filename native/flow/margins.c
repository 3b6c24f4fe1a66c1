/* margins.h explains this. The shares are round ones at which every miss among the seeds of
 * tools/flow_error.py is refused. A share that is left out is 0. */
#include "flow/margins.h"

#include "flow/flow_network.h"
#include "flow/model.h"
#include "flow/spraying.h"

struct margins {
    /* These multiply the other doubts. The first is not for flows: nothing waits for one, so its
     * errors do not add up. The last is for a short sprayed transfer on full links. */
    double caution, caution_for_flow, caution_if_short;

    /* Shares of the time that rivals take from a transfer. The first is for one that they outlast,
     * and the rest are by the place of its bottleneck. */
    double outlasted, at_sender, at_switch, at_receiver, at_both_ends;
    double in_step, staggered; /* the same for a collective, by when its rivals began */
    double dead_path_among_rivals, slow_link_among_rivals;
    /* Of the time that it loses to an overload beyond a harmless one. */
    double overload_of_flow, overload_of_ring;
    /* Of the time for which the messages of a ring with parallel QPs wait for each other. The
     * model has a rank's QPs keep step, which is their slowest order. */
    double chain;

    /* Shares of all the time for which the condition holds. */
    double classes, full_links, small_packets_on_full_links;
    double all_to_all, all_to_all_after_fault, tree, tree_on_full_links;
    double small_packets_of_collective; /* other than a ring */
    double other_policy;
    double dead_path, missing_plane, missing_plane_on_full_links;
    double fault_in_joined_planes, slow_link, slow_link_of_collective;
    double very_slow_link, small_packets_on_slow_link;
};

static const struct margins WITH_WINDOWS = {
    .caution = 1.5,
    .caution_for_flow = 1,
    .caution_if_short = 2.1,
    .outlasted = 0.32,
    .at_sender = 0.04,
    .at_switch = 0.4,
    .at_receiver = 0.04,
    .at_both_ends = 0.12,
    .in_step = 0.1,
    .staggered = 0.2,
    .dead_path_among_rivals = 0.1,
    .slow_link_among_rivals = 0.1,
    .overload_of_flow = 0.2,
    .overload_of_ring = 0.4,
    .chain = 0.6,
    .classes = 0.15,
    .full_links = 0.02,
    .small_packets_on_full_links = 0.08,
    .all_to_all = 0.06,
    .all_to_all_after_fault = 0.08,
    .tree = 0.05,
    .tree_on_full_links = 0.1,
    .small_packets_of_collective = 0.1,
    .other_policy = 0.15,
    .dead_path = 0.02,
    .missing_plane = 0.07,
    .missing_plane_on_full_links = 0.15,
    .fault_in_joined_planes = 0.06,
    .slow_link = 0.04,
    .slow_link_of_collective = 0.04,
    .very_slow_link = 0.06,
    .small_packets_on_slow_link = 0.08,
};

static const struct margins WITH_PAUSES = {
    .caution = 1.3,
    .caution_for_flow = 1.3,
    .outlasted = 0.1,
    .at_sender = 0.04,
    .at_switch = 0.27,
    .at_receiver = 0.23,
    .at_both_ends = 0.04,
    .in_step = 0.05,
    .staggered = 0.25,
    .slow_link_among_rivals = 0.25,
    .overload_of_ring = 0.2,
    .chain = 1,
    .classes = 0.15,
    .all_to_all = 0.08,
    .all_to_all_after_fault = 0.2,
    .tree = 0.2,
    .slow_link = 0.1,
    .slow_link_of_collective = 0.15,
};

static const double HARMLESS_TO_FLOW = 1.5, HARMLESS_TO_RING = 2; /* as for overload_of */
static const double VERY_SLOW = 10;                               /* as for slowdown_of */
/* A lossless switch then shares a link among its ports, and not among QPs. */
static const double WITHOUT_CONGESTION_CONTROL = 1.6;
enum { SETTLING_RTTS = 20, USUAL_MTU = 4096, RIVALS_SAMPLED = 64 };

static const struct margins *margins_of(const struct pipe *pipe)
{
    return flow_of(pipe)->model->is_lossless ? &WITH_PAUSES : &WITH_WINDOWS;
}

static double lost_beyond(const struct pipe *pipe, double harmless_overload)
{
    return MAX(1 - harmless_overload / overload_of(pipe), 0);
}

static bool has_small_packets(const struct pipe *pipe)
{
    return flow_of(pipe)->sizes.mtu < USUAL_MTU;
}

static double margin_of_sharing(const struct pipe *pipe, struct rivals rivals, bool meets_full_link)
{
    const struct margins *margins = margins_of(pipe);
    const struct resource *resource = pipe_bottleneck(pipe)->resource;
    const double of_packets =
        margins->small_packets_on_full_links * (meets_full_link && has_small_packets(pipe));
    if (pipe->record && joins_switches(pipe, resource))
        return of_packets + margins->overload_of_flow * lost_beyond(pipe, HARMLESS_TO_FLOW);
    if (pipe->record)
        return of_packets;
    double share = margins->at_receiver;
    if (pipe->group)
        share = rivals.are_staggered ? margins->staggered : margins->in_step;
    else if (resource->is_senders)
        share = pipe->claim.limit && competes_for_receiver(pipe) ? margins->at_both_ends
                                                                 : margins->at_sender;
    else if (joins_switches(pipe, resource))
        share = margins->at_switch;
    if (!pipe->group && flow_of(pipe)->model->is_lossless &&
        !flow_of(pipe)->congestion.settling_rtts)
        share *= WITHOUT_CONGESTION_CONTROL;
    return share * taken_from(pipe) + margins->classes * carries_other_class(resource) +
           margins->full_links * meets_full_link + of_packets;
}

static double margin_of_collective(const struct pipe *pipe, bool meets_full_link)
{
    const struct margins *margins = margins_of(pipe);
    const struct flow_engine *flow = flow_of(pipe);
    if (pipe->group->is_ring)
        return margins->overload_of_ring * lost_beyond(pipe, HARMLESS_TO_RING);
    const double of_packets = margins->small_packets_of_collective * has_small_packets(pipe);
    if (is_tree(pipe))
        return of_packets + margins->tree + margins->tree_on_full_links * meets_full_link;
    const bool follows_fault = pipe->reach.passage.is_degraded || flow->epoch > 1;
    return of_packets + margins->all_to_all + margins->all_to_all_after_fault * follows_fault;
}

static double margin_of_faults(const struct pipe *pipe, bool meets_full_link)
{
    const struct margins *margins = margins_of(pipe);
    const struct flow_engine *flow = flow_of(pipe);
    const struct reach *reach = &pipe->reach;
    const struct resource *resource = pipe_bottleneck(pipe)->resource;
    const double slowdown = slowdown_of(flow, resource->link);
    double share = margins->dead_path * (reach->passage.failed_at && !pipe->record);
    if (reach->passage.failed_at && resource->is_senders)
        share += margins->dead_path_among_rivals * taken_from(pipe);
    if (reach->lacks_plane)
        share += margins->missing_plane * (pipe->group ? 1 : taken_from(pipe)) +
                 margins->missing_plane_on_full_links * meets_full_link;
    if (reach->passage.is_degraded && flow->config->graph->plan.planes_are_joined)
        share += margins->fault_in_joined_planes;
    if (reach->meets_slow_link || slowdown > 1)
        share += (pipe->group ? margins->slow_link_of_collective : margins->slow_link) +
                 margins->slow_link_among_rivals * taken_from(pipe) +
                 margins->very_slow_link * (slowdown > VERY_SLOW) +
                 margins->small_packets_on_slow_link * has_small_packets(pipe);
    return share;
}

void margins_assess(const struct pipe *pipe, struct rivals rivals, float *exposed)
{
    const struct margins *margins = margins_of(pipe);
    const bool meets_full_link = exposed[TO_FULL_LINKS] > 0;
    exposed[MARGIN_OF_SHARING] = (float)margin_of_sharing(pipe, rivals, meets_full_link);
    if (pipe->group)
        exposed[MARGIN_OF_COLLECTIVE] = (float)margin_of_collective(pipe, meets_full_link);
    else
        exposed[MARGIN_IF_OUTLASTED] = (float)(margins->outlasted * taken_from(pipe));
    exposed[MARGIN_OF_FAULTS] = (float)margin_of_faults(pipe, meets_full_link);
    if (pipe->reach.has_choices && !spraying_has_usual_policy(flow_of(pipe)))
        exposed[MARGIN_OF_POLICY] = (float)margins->other_policy;
}

/* However unfairly a full link is shared, a transfer ends no later than the last on it would. */
static double outlasted_by_ps(const struct pipe *pipe)
{
    double most_ps = 0;
    const struct use *use = pipe_bottleneck(pipe)->resource->users;
    for (int count = 0; use && count < RIVALS_SAMPLED; use = use->next, count++) {
        const struct pipe *rival = CONTAINER_OF(use->claim, struct pipe, claim);
        if (rival != pipe && rival->speed > 0)
            most_ps =
                MAX(most_ps, rival->left / rival->speed - (double)(pipe->since - rival->since));
    }
    return most_ps;
}

void margins_add(const struct delivery *delivery, const struct pipe *pipe, double tail_ps,
                 double doubt_ps[MRC_DOUBTS])
{
    const struct margins *margins = margins_of(pipe);
    const double *exposed_ps = pipe->exposures.total_ps;
    const double caution = pipe->record ? margins->caution_for_flow : margins->caution;
    for (enum mrc_doubt cause = 0; cause < MRC_DOUBTS; cause++) {
        const bool is_short = cause == MRC_DOUBT_SHORT && exposed_ps[TO_FULL_LINKS] > 0;
        doubt_ps[cause] *= is_short ? margins->caution_if_short : caution;
    }
    doubt_ps[MRC_DOUBT_SHARING] += exposed_ps[MARGIN_OF_SHARING];
    if (exposed_ps[MARGIN_IF_OUTLASTED] > 0) {
        const double most_ps = outlasted_by_ps(pipe);
        doubt_ps[MRC_DOUBT_SHARING] += MIN(exposed_ps[MARGIN_IF_OUTLASTED], most_ps);
    }
    const struct group *group = pipe->group;
    double collective_ps = exposed_ps[MARGIN_OF_COLLECTIVE];
    /* A ring's QPs settle at an overloaded link, unless they are so many that their windows are
     * small. */
    if (group && group->is_ring && !group->has_parallel_qps)
        collective_ps =
            MIN(collective_ps, SETTLING_RTTS * (double)flow_of(pipe)->config->base_rtt_ps);
    doubt_ps[MRC_DOUBT_SKEW] += collective_ps;
    if (group && group->is_ring && group->has_parallel_qps) {
        const double hop_ps = (double)delivery->message_bytes * group->message_ps_per_byte;
        doubt_ps[MRC_DOUBT_CHAIN] = margins->chain * MIN(tail_ps, group->depth * hop_ps);
    }
    doubt_ps[MRC_DOUBT_FAULTS] += exposed_ps[MARGIN_OF_FAULTS];
    doubt_ps[MRC_DOUBT_POLICY] += exposed_ps[MARGIN_OF_POLICY];
}
