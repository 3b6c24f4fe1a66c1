/* RoCEv2's reliable connection as rates. A QP keeps the one path that the switches hash it to. */
#include "flow/flow_network.h"
#include "flow/model.h"
#include "route/single_path.h"
#include "switch/switch.h"

/* Fitted on the seeds that tools/flow_error.py calls `fit`. */
static const struct congestion_cost WITH_DCQCN = {.waste = 0.005,
                                                  .unfairness = 1.1,
                                                  .unfairness_apart = 1,
                                                  .onset_rtts = 3.5,
                                                  .settling_rtts = 10};
/* A paused link also holds back QPs that are not bound for the full one. */
static const struct congestion_cost WITHOUT_DCQCN = {.waste = 0.035};

enum { TIMEOUT_UNIT_PS = 4096000 };

static void open_qp(const struct pipe *pipe, struct pipe_qp *qp)
{
    const struct flow_engine *flow = pipe->network->flow;
    const struct graph *graph = flow->config->graph;
    const uint32_t src = pipe->network->hosts[qp->src], dst = pipe->network->hosts[qp->dst];
    uint16_t live_ports = 0;
    for (uint32_t plane = 0; plane < graph->plan.planes; plane++)
        if (graph_attachment(graph, src, plane)->leaf != NO_SWITCH &&
            !flow->bundles.states[link_from_port(graph, src, plane)].has_no_carrier)
            live_ports |= 1U << plane;
    qp->plane = (uint8_t)single_path_plane(flow->config, src, qp->qpn, dst, live_ports);
}

/* Writes the links that one QP's packets take, and returns how many; 0 if there is no route. */
static uint32_t find_links(const struct flow_engine *flow, uint32_t host, uint32_t qpn,
                           uint32_t peer, uint32_t plane, uint32_t links[MRC_MAX_USIDS])
{
    const struct mrc_config *config = flow->config;
    const struct graph *graph = config->graph;
    const struct random random = random_stream_of_qp(config->seed, host, qpn);
    struct trace trace;
    switch_trace(config, host, single_path_route(config, random, peer, plane), &trace);
    if (!trace.count)
        return 0;
    links[0] = link_from_port(graph, host, plane);
    for (uint32_t hop = 0; hop < trace.count; hop++)
        links[hop + 1] = bundles_link_from(
            &flow->bundles, link_sender(&flow->bundles, links[hop] ^ 1), trace.hops[hop].port);
    return trace.count + 1;
}

static bool is_broken(const struct bundles *bundles, const uint32_t *links, uint32_t count,
                      struct passage *passage)
{
    bool has_dead_link = !count;
    for (uint32_t index = 0; index < count; index++) {
        has_dead_link |= bundles->states[links[index]].is_dead;
        passage_note_failure(passage, bundles->states[links[index]].failed_at, links[index]);
    }
    passage->is_degraded |= has_dead_link;
    return has_dead_link;
}

static void route(const struct pipe *pipe, const struct pipe_qp *qp, struct reach *reach)
{
    struct flow_engine *flow = pipe->network->flow;
    const struct bundles *bundles = &flow->bundles;
    const uint32_t src = pipe->network->hosts[qp->src], dst = pipe->network->hosts[qp->dst];
    uint32_t links[MRC_MAX_USIDS];
    uint32_t count = find_links(flow, src, qp->qpn, dst, qp->plane, links);
    reach->planes = (uint16_t)(1U << qp->plane);
    for (uint32_t index = 0; index < count && !(index && bundles->states[links[index - 1]].is_dead);
         index++) {
        const uint32_t link = links[index];
        route_add_load(flow, bundles->of_link[link], qp->share * route_wire_bytes(pipe, count - 1),
                       index == count - 1 ? dst : src);
        reach->passage.latency_ps += (double)link_cable(bundles, link)->latency_ps;
        reach->passage.ps_per_byte += index ? 1 / link_capacity(bundles, link) : 0;
    }
    reach->is_cut = is_broken(bundles, links, count, &reach->passage);
    if (!count || flow->epoch == 1) /* no link has ever changed */
        return;
    const struct graph *graph = flow->config->graph;
    const uint32_t far_plane = link_cable(bundles, links[count - 1])->ports[0];
    reach->takes_detour =
        count - 2 > graph_distance(graph, graph_attachment(graph, src, qp->plane)->leaf,
                                   graph_attachment(graph, dst, far_plane));
    count = find_links(flow, dst, qp->peer_qpn, src, far_plane, links);
    reach->loses_replies = is_broken(bundles, links, count, &reach->passage);
}

static struct congestion_cost congestion_cost(const struct mrc_config *config)
{
    return config->dcqcn.enabled ? WITH_DCQCN : WITHOUT_DCQCN;
}

static mrc_time full_timeout(const struct pipe *pipe)
{
    const uint32_t timeout = pipe->network->attr.timeout;
    return timeout ? (mrc_time)TIMEOUT_UNIT_PS << timeout : NEVER / 4;
}

/* As rc_requester_handle_timeout. Returns false if the retries are spent. */
static bool time_out(struct pipe *pipe, mrc_time now)
{
    struct flow_network *network = pipe->network;
    struct recovery_state *recovery = &pipe->recovery;
    network->timeouts++;
    if (pipe->record)
        pipe->record->timeouts++;
    if (recovery->wait_ps == full_timeout(pipe) && recovery->retries++ == network->attr.retry_cnt)
        return false;
    recovery->wait_ps = MIN(2 * recovery->wait_ps, full_timeout(pipe));
    recovery->due = now + recovery->wait_ps;
    recovery->has_timed_out = true;
    for (struct pipe_qp *qp = pipe->qps; qp < pipe->qps + pipe->qp_count; qp++)
        if (!qp->is_local)
            qp->plane = (uint8_t)single_path_routed_plane(network->flow->config->graph,
                                                          network->hosts[qp->src],
                                                          network->hosts[qp->dst], qp->plane);
    pipe_route(pipe);
    return true;
}

/* A QP has no window, so it goes on sending into a dead link. If that link is back before the QP
 * has run out of data or timed out, the next packet draws a NAK and the QP goes back at once.
 * Otherwise it tries again only at each timeout. If only its replies are lost, its data still
 * arrives until the first timeout. */
static struct verdict judge(struct pipe *pipe, mrc_time now)
{
    struct recovery_state *recovery = &pipe->recovery;
    if (!recovery->due) {
        pipe->network->flow->times.interrupted_at = now + 1;
        close_calls_note_interruption(pipe);
        const mrc_time first_ps = pipe->network->flow->config->first_timeout_ps;
        const mrc_time wait_ps =
            pipe->network->attr.timeout ? MIN(first_ps, full_timeout(pipe)) : NEVER / 4;
        *recovery = (struct recovery_state){.due = now + wait_ps, .wait_ps = wait_ps};
    }
    if (!recovery->has_lost_data)
        recovery->unsent_work = pipe_backlog(pipe);
    const bool times_out = now >= recovery->due;
    if (times_out && !time_out(pipe, now))
        return (struct verdict){.has_failed = true};
    const bool is_sending = pipe->first && recovery->unsent_work > 0 && !recovery->has_timed_out;
    if ((times_out || is_sending) && !pipe->reach.is_cut && !pipe->reach.loses_replies) {
        recovery->due = 0;
        return (struct verdict){.may_send = true, .wake_at = NEVER};
    }
    recovery->has_lost_data |= pipe->reach.is_cut && pipe->first;
    return (struct verdict){.may_send = is_sending && pipe->claim.use_count,
                            .is_in_vain = recovery->has_lost_data,
                            .wake_at = recovery->due};
}

static mrc_time revival_ps(const struct flow_engine *flow, uint32_t link)
{
    (void)flow, (void)link;
    return 0;
}

const struct transport_model RC_MODEL = {
    .is_lossless = true,
    .open = open_qp,
    .route = route,
    .congestion_cost = congestion_cost,
    .judge = judge,
    .revival_ps = revival_ps,
};
