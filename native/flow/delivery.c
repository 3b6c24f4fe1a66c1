/* When a transfer or a collective arrives and is acknowledged, given when its parts have left. All
 * latency comes after the sending, so that it takes no event of its own. */
#include "base/random.h"
#include "flow/flow_network.h"

#include <stdlib.h>

/* A packet's headers cost as much if it is not full. */
static double padded_size(const struct mrc_packet_sizes *sizes, struct delivery_plan plan)
{
    const uint64_t unfilled = plan.message_bytes ? -plan.message_bytes % sizes->mtu : sizes->mtu;
    if (!unfilled)
        return (double)plan.bytes;
    const double overhead = sizes->overhead_bytes[1];
    const double messages =
        plan.message_bytes ? (double)plan.bytes / (double)plan.message_bytes : 1;
    return (double)plan.bytes + messages * (double)unfilled * overhead / (sizes->mtu + overhead);
}

static void count_short(struct flow_engine *flow, int32_t step)
{
    if (flow->short_transfers)
        flow->times.any_short_ps += flow->runner->now - flow->short_since;
    flow->short_since = flow->runner->now;
    flow->short_transfers += step;
}

void delivery_free(struct delivery *delivery)
{
    struct flow_network *network = delivery->network;
    runner_set_timer(network->flow->runner, &delivery->report, NEVER);
    *(delivery->previous ? &delivery->previous->next : &network->deliveries) = delivery->next;
    if (delivery->next)
        delivery->next->previous = delivery->previous;
    if (delivery->is_short)
        count_short(network->flow, -1);
    if (delivery->set->pipe_count > 1) {
        free(delivery);
        return;
    }
    delivery->next = network->spare_deliveries;
    network->spare_deliveries = delivery;
}

static void plan_report(struct delivery *delivery)
{
    struct flow_engine *flow = delivery->network->flow;
    if (delivery->reports_arrival ? delivery->unsent : delivery->unacknowledged)
        return;
    runner_set_timer(flow->runner, &delivery->report,
                     delivery->reports_arrival ? delivery->arrival
                                               : MAX(delivery->acknowledgement, flow->runner->now));
}

static void report(struct runner_timer *timer)
{
    struct delivery *delivery = CONTAINER_OF(timer, struct delivery, report);
    struct flow_network *network = delivery->network;
    struct flow_engine *flow = network->flow;
    const struct ticket ticket = delivery->ticket;
    network->network.bottleneck = delivery->bottleneck;
    network->network.lateness_ps = delivery->lateness_ps;
    if (delivery->reports_arrival) {
        delivery->reports_arrival = false;
        plan_report(delivery);
        ticket.events->on_arrival(&ticket);
        return;
    }
    struct pipe_set *set = delivery->set;
    const double time_ps = (double)(flow->runner->now - delivery->posted_at);
    *(delivery->is_short ? &flow->times.short_ps : &flow->times.long_ps) += time_ps;
    network->doubts.transfers_ps += time_ps;
    network->doubts.lateness_ps +=
        (double)MAX(delivery->lateness_ps - delivery->posting_lateness_ps, 0);
    flow->digest = scramble(flow->digest + (uint64_t)flow->runner->now);
    delivery_free(delivery);
    if (!--set->deliveries)
        pipe_set_rest(network, set);
    ticket.events->on_acknowledgement(&ticket);
}

void delivery_start(struct flow_network *network, struct pipe_set *set, const struct ticket *ticket,
                    struct delivery_plan plan)
{
    struct flow_engine *flow = network->flow;
    prefetch(set->pipes[0], sizeof(struct pipe));
    struct delivery *delivery = set->pipe_count == 1 ? network->spare_deliveries : NULL;
    if (delivery)
        network->spare_deliveries = delivery->next;
    else
        delivery = reallocate(NULL, 1, sizeof *delivery + set->pipe_count * sizeof(struct part));
    *delivery = (struct delivery){
        .ticket = *ticket,
        .report.fire = report,
        .network = network,
        .set = set,
        .next = network->deliveries,
        .size = padded_size(&flow->sizes, plan),
        .fabric_bytes = plan.fabric_bytes,
        .message_bytes = plan.message_bytes,
        .posted_at = flow->runner->now,
        .head_start_ps = plan.head_start_ps,
        .posting_lateness_ps = network->network.lateness_ps,
        .unsent = set->pipe_count,
        .unacknowledged = set->pipe_count,
        .reports_arrival = plan.reports_arrival,
        /* Short transfers that keep a connection busy behave like one long one. */
        .is_short = plan.bytes < MRC_SHORT_TRANSFER_BYTES && !set->pipes[0]->first,
    };
    if (network->spare_deliveries)
        prefetch(network->spare_deliveries, sizeof *delivery);
    if (delivery->next)
        delivery->next->previous = delivery;
    network->deliveries = delivery;
    if (delivery->is_short)
        count_short(flow, 1);
    set->deliveries++;
    for (uint32_t index = 0; index < set->pipe_count; index++) {
        delivery->parts[index] = (struct part){.delivery = delivery};
        pipe_push(set->pipes[index], &delivery->parts[index]);
    }
}

/* From the last byte's leaving its sender's memory, until it is in the receiver's. */
static double flight_ps(const struct delivery *delivery, const struct pipe *pipe)
{
    const struct mrc_packet_sizes *sizes = &delivery->network->flow->sizes;
    const double frame =
        (double)MIN(delivery->message_bytes, sizes->mtu) + sizes->overhead_bytes[1];
    return pipe->reach.passage.latency_ps + frame * pipe->reach.passage.ps_per_byte;
}

/* A collective's messages wait for each other. In a ring, links are busy meanwhile, and it takes
 * the longer of the two times. In a tree or a chain, the first message must get through first. */
static double collective_tail_ps(const struct delivery *delivery, const struct pipe *pipe)
{
    const struct group *group = pipe->group;
    const double flight = flight_ps(delivery, pipe), message = (double)delivery->message_bytes;
    const double hop_ps = flight + message * group->message_ps_per_byte;
    const double sending_ps = (double)(pipe->since - pipe->part_began);
    if (!group->is_ring)
        return flight + (group->depth - 1) * hop_ps;
    const double rest_of_block =
        1.0 / group->depth - message / (delivery->size * pipe->work_per_byte);
    const double chain_ps = group->depth * hop_ps + sending_ps * MAX(rest_of_block, 0);
    return MAX(flight, chain_ps - (double)(pipe->since - delivery->posted_at));
}

/* Returns by how much the part that has just left might really have done so later. A part that
 * waited behind others is as late as they were. */
static mrc_time lateness_of_part(const struct delivery *delivery, struct pipe *pipe, double tail_ps)
{
    const mrc_time queued_ps = pipe->part_began - delivery->posted_at;
    const mrc_time doubt_ps = doubt_of_part(delivery, pipe, tail_ps);
    pipe->lateness_ps = MAX(pipe->lateness_ps, delivery->posting_lateness_ps - queued_ps);
    if (pipe->record)
        pipe->record->doubt_ps = MAX(pipe->record->doubt_ps, (double)doubt_ps);
    return MIN(pipe->lateness_ps + doubt_ps, NEVER / 4);
}

void delivery_note_sent_part(struct delivery *delivery, struct pipe *pipe)
{
    struct pipe_set *set = delivery->set;
    const double tail_ps =
        pipe->group ? collective_tail_ps(delivery, pipe) : flight_ps(delivery, pipe);
    const double delay_ps = congestion_onset_ps(pipe) + congestion_lag_ps(pipe);
    const mrc_time arrival = pipe->since + (mrc_time)(tail_ps + delay_ps);
    const mrc_time lateness_ps = lateness_of_part(delivery, pipe, tail_ps);
    const mrc_time latest = MAX(delivery->arrival + delivery->lateness_ps, arrival + lateness_ps);
    delivery->arrival = MAX(delivery->arrival, arrival);
    delivery->lateness_ps = latest - delivery->arrival;
    if (--delivery->unsent)
        return;
    delivery->bottleneck = *pipe_held_by(pipe);
    delivery->arrival = set->latest_arrival = MAX(delivery->arrival, set->latest_arrival);
    set->bytes_received += delivery->fabric_bytes;
    delivery->network->bytes_received += delivery->fabric_bytes;
    plan_report(delivery);
}

void delivery_acknowledge_part(struct delivery *delivery, const struct pipe *pipe)
{
    const struct flow_engine *flow = delivery->network->flow;
    struct pipe_set *set = delivery->set;
    if (--delivery->unacknowledged)
        return;
    /* The way back has the same cables, but the two NICs' latencies are in `arrival` already. */
    const double back_ps =
        pipe->reach.passage.latency_ps - 2 * (double)flow->config->nic_latency_ps;
    const mrc_time time = MAX(delivery->arrival, flow->runner->now) + (mrc_time)MAX(back_ps, 0);
    delivery->acknowledgement = set->latest_acknowledgement =
        MAX(time, set->latest_acknowledgement);
    plan_report(delivery);
}
