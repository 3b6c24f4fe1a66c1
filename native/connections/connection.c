/* Opens a connection's QPs, posts its writes, and reports their completions. */
#include "connections/connection.h"

#include "connections/packet_network.h"
#include "connections/qp_numbers.h"
#include "engine/engine.h"
#include "nic/calls.h"
#include "nic/qp.h"
#include "nic/region.h"

#include <stdlib.h>

/* A write in flight. A long transfer takes several, and only the last ends it. */
struct posted {
    struct ticket ticket;
    mrc_time doorbell;
    uint32_t length;
    bool is_last, reports_arrival;
};

/* ---- In the NIC, on whichever thread runs it ----------------------------------------------- */

/* Python's keys have 24 bits. */
static uint32_t key_of(const struct end *end)
{
    return 1 << 24 | end->entry.key;
}

static void open_end(struct nic *nic, const struct nic_call *call)
{
    struct end *end = call->subject;
    const struct connection *connection = end->connection;
    const struct end *sender = &connection->sender;
    const struct end *far = end == sender ? &connection->receiver : sender;
    const struct mrc_region_plan plan = {
        .key = key_of(end),
        .length = UINT64_MAX,
        .access = end == sender ? 0 : MRC_ACCESS_REMOTE_WRITE,
        .backing = MRC_BACKING_PATTERN,
        .seed = scramble(nic->device.config->seed) +
                ((uint64_t)sender->station->host << 24 | sender->entry.key),
    };
    struct mrc_qp_attr attr = connection->network->attr;
    attr.peer = far->station->host;
    attr.dest_qpn = far->entry.key;
    attr.traffic_class = connection->traffic_class;
    end->region = region_register(&nic->regions, &plan);
    end->qp = qp_create(nic, end->entry.key, nic->device.config->transport);
    if (connection->use != USE_RESERVED)
        end->qp->shared_series = end->station->series;
    qp_modify(end->qp, MRC_QP_RTR, &attr, call->time);
    if (end == sender)
        qp_modify(end->qp, MRC_QP_RTS, &attr, call->time);
    else
        qp_post_receives(end->qp, 0, MRC_ENDLESS_RECEIVES, call->time);
}

/* Posts the writes whose doorbell has come. A write's immediate is its number. */
static void post_writes(struct nic *nic, const struct nic_call *call)
{
    (void)nic;
    struct connection *connection = ((struct end *)call->subject)->connection;
    struct mrc_work request = {
        .rkey = key_of(&connection->receiver), .is_signaled = true, .count = 1};
    connection->sender.qp->reports_next_resend = true;
    for (; connection->posted_writes != connection->writes.tail; connection->posted_writes++) {
        const struct posted *write = ring_at(&connection->writes, connection->posted_writes);
        if (write->doorbell > call->time)
            return;
        request.opcode = write->reports_arrival ? MRC_WORK_WRITE_IMM : MRC_WORK_WRITE;
        request.imm = connection->posted_writes;
        request.remote_address = connection->posted_bytes;
        request.sges[0] =
            (struct mrc_sge){connection->posted_bytes, write->length, key_of(&connection->sender)};
        connection->posted_bytes += write->length;
        qp_post_send(connection->sender.qp, &request, call->time);
    }
}

static void count_end(const struct end *end, struct mrc_transfer_counts *counts)
{
    if (!end->qp)
        return;
    const struct mrc_qp_stats *stats = &end->qp->stats;
    counts->packets += stats->packets;
    counts->retransmits += stats->retransmits;
    counts->timeouts += stats->timeouts;
    counts->packets_received += stats->packets_received;
    counts->bytes_received += stats->bytes_received;
    if (end == &end->connection->sender)
        return;
    const struct mrc_region_check check = mrc_region_check(end->region);
    const uint64_t owed = end->connection->acknowledged_bytes;
    counts->wrong_bytes += check.wrong_bytes + check.repeated_bytes +
                           (owed - MIN(owed, pattern_covered_prefix(&end->region->check)));
}

static void close_end(struct nic *nic, const struct nic_call *call)
{
    struct end *end = call->subject;
    if (!end->qp)
        return;
    count_end(end, &end->station->closed);
    struct qp *qp = end->qp;
    end->qp = NULL;
    qp_destroy(qp, call->time);
    region_deregister(&nic->regions, end->region);
}

/* ---- In the runner ------------------------------------------------------------------------- */

static mrc_time doorbell_time(const struct engine *engine)
{
    return engine->runner.now + engine->config.nic_latency_ps;
}

static void call_nic_later(struct end *end, struct nic_call call)
{
    struct engine *engine = end->connection->network->engine;
    call.time = doorbell_time(engine);
    call.owner = end->connection->network;
    call.subject = end;
    nic_call_later(nic_of(engine_enter(engine, end->station->host)), &call);
    engine_leave(engine, end->station->host);
}

/* Only while the engine does not run, since then the NICs are all at its time. */
static void call_nic_now(struct end *end, struct nic_call call)
{
    struct engine *engine = end->connection->network->engine;
    struct nic *nic = nic_of(engine_enter(engine, end->station->host));
    call.time = engine->now;
    call.subject = end;
    call.run(nic, &call);
    nic_publish_deadline(nic);
    engine_leave(engine, nic->host);
}

static void number_end(struct connection *connection, struct end *end)
{
    const struct packet_network *network = connection->network;
    const struct engine *engine = network->engine;
    const uint32_t host = end->station->host;
    if (connection->use == USE_RESERVED || engine->config.transport != MRC_TRANSPORT_RC)
        dispatcher_add(engine->dispatcher, host, &end->entry, connection->use == USE_RESERVED);
    else
        dispatcher_add_from(engine->dispatcher, host, &end->entry,
                            qpn_of_pair(network->schedule_id, connection->sender.station->host,
                                        connection->receiver.station->host, connection->index,
                                        end == &connection->receiver));
    end->connection = connection;
}

void connection_open(struct connection *connection, struct station *src, struct station *dst)
{
    void (*call_nic)(struct end *, struct nic_call) =
        connection->use == USE_RESERVED ? call_nic_now : call_nic_later;
    connection->writes = RING_OF(struct posted);
    connection->sender.station = src;
    connection->receiver.station = dst;
    number_end(connection, &connection->sender);
    number_end(connection, &connection->receiver);
    call_nic(&connection->receiver, (struct nic_call){.run = open_end});
    call_nic(&connection->sender, (struct nic_call){.run = open_end});
}

void connection_send(struct connection *connection, const struct transfer *transfer)
{
    struct ring *writes = &connection->writes;
    const mrc_time doorbell = doorbell_time(connection->network->engine);
    const struct posted *previous = ring_first(writes) ? ring_at(writes, writes->tail - 1) : NULL;
    if (!previous || previous->doorbell != doorbell) /* else one call posts them all */
        call_nic_later(&connection->sender, (struct nic_call){.run = post_writes});
    uint64_t left = transfer->bytes;
    do {
        const uint32_t length = (uint32_t)MIN(left, MAX_MESSAGE_BYTES);
        left -= length;
        *(struct posted *)ring_push(writes) = (struct posted){
            transfer->ticket, doorbell, length, !left, !left && transfer->reports_arrival};
    } while (left);
}

/* Says how a write went, for the report that follows. */
static void describe_write(const struct connection *connection, const struct posted *write)
{
    const struct qp *qp = connection->sender.qp;
    struct mrc_bottleneck *bottleneck = &connection->network->network.bottleneck;
    *bottleneck = (struct mrc_bottleneck){.was_resent = connection->resent_at >= write->doorbell};
    if (qp->transport->route_of && qp->requester_state) {
        const struct route route = qp->transport->route_of(qp);
        bottleneck->plane = (uint8_t)route.plane;
        bottleneck->source_port = (uint16_t)(route.ev >> 16);
    }
}

static void complete_write(struct connection *connection)
{
    const struct posted write = *(struct posted *)ring_first(&connection->writes);
    connection->writes.head++;
    connection->acknowledged_bytes += write.length;
    if (!write.is_last)
        return;
    describe_write(connection, &write);
    if (connection->use == USE_ALONE)
        packet_network_set_aside(connection);
    write.ticket.events->on_acknowledgement(&write.ticket);
}

static void report_failure(const struct connection *connection, enum mrc_status status)
{
    const struct posted *write = ring_first(&connection->writes);
    if (write)
        write->ticket.events->on_failure(&write->ticket, status);
}

/* The immediate is the write's number. It is checked, since it came over the wire. */
static void report_arrival(const struct connection *connection, uint32_t immediate)
{
    const struct ring *writes = &connection->writes;
    if (immediate - writes->head >= writes->tail - writes->head)
        return;
    const struct posted write = *(struct posted *)ring_at(writes, immediate);
    if (!write.reports_arrival)
        return;
    describe_write(connection, &write);
    write.ticket.events->on_arrival(&write.ticket);
}

void connection_handle_notice(struct end *end, const struct mrc_notice *notice)
{
    struct connection *connection = end->connection;
    const struct mrc_completion *completion = &notice->completion;
    if (notice->kind == MRC_NOTICE_FAILED) {
        if (end == &connection->sender) /* a receiver's failure reaches it as a NAK */
            report_failure(connection, notice->status);
    } else if (notice->kind == MRC_NOTICE_RESENT) {
        connection->resent_at = notice->time - connection->network->engine->config.nic_latency_ps;
    } else if (completion->opcode >= MRC_COMPLETION_RECV) {
        report_arrival(connection, completion->imm);
    } else if (completion->status == MRC_STATUS_SUCCESS) { /* every write is signalled */
        complete_write(connection);
    }
}

void connection_count(const struct connection *connection, struct mrc_transfer_counts *counts)
{
    count_end(&connection->sender, counts);
    count_end(&connection->receiver, counts);
}

void connection_close_later(struct connection *connection)
{
    connection->closes_at = doorbell_time(connection->network->engine);
    call_nic_later(&connection->sender, (struct nic_call){.run = close_end});
    call_nic_later(&connection->receiver, (struct nic_call){.run = close_end});
}

void connection_close_now(struct connection *connection)
{
    call_nic_now(&connection->sender, (struct nic_call){.run = close_end});
    call_nic_now(&connection->receiver, (struct nic_call){.run = close_end});
}

static void forget_end(struct end *end)
{
    if (end->connection) /* else memory ran out before it had a number */
        dispatcher_remove(end->connection->network->engine->dispatcher, end->station->host,
                          &end->entry);
}

void connection_free(struct connection *connection)
{
    forget_end(&connection->sender);
    forget_end(&connection->receiver);
    ring_clear(&connection->writes);
    free(connection);
}
