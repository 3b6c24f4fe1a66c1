/* What the requester sends, and when it may. */
#include "transport/mrc/requester.h"

#include "nic/distance.h"
#include "nic/scheduler.h"
#include "transport/mrc/endpoint.h"

#include <stdlib.h>

static void stamp(const struct qp *qp, struct mrc_packet *packet, mrc_time now)
{
    if (!qp->attr.timestamps)
        return;
    packet->stamp.ftype = FTYPE_TIMESTAMP;
    packet->stamp.tx_timestamp = (uint16_t)(now / TIMESTAMP_TICK_PS);
}

void requester_start(struct qp *qp, mrc_time now)
{
    struct requester *requester = qp->requester_state = allocate(1, sizeof *requester);
    const struct mrc_packet full = {.bth = {.opcode = OP_WRITE_MIDDLE, .ts = qp->attr.timestamps},
                                    .payload_length = qp->attr.mtu};
    flight_start(&requester->flight, qp->posted_psn,
                 128 * (qp->attr.dynamic_mpr ? MRC_MAX_MPR : qp->attr.mpr));
    congestion_start(&requester->congestion, qp, nominal_size(packet_udp_length(&full)),
                     qp->nic->device.port_count, qp_idle_rtt(qp), now);
    pacer_join(&requester->pacing, &peer_of(qp)->pacers[qp->attr.traffic_class], qp,
               requester->congestion.cc.max_window_bytes);
    paths_start(&requester->paths, qp, &endpoint_of(qp->nic)->uplinks, qp_open_planes(qp), now);
    requester->mpr = qp->attr.mpr;
    requester->sacked_psn = requester->flight.cack_psn;
    requester->timeout_at = NEVER;
    requester->waits_for = MRC_WAITS;
}

void requester_stop(struct qp *qp, mrc_time now)
{
    /* Memory may have run out while the requester was starting. */
    if (requester_of(qp) && requester_of(qp)->pacing.pacer)
        pacer_leave(&requester_of(qp)->pacing, now);
}

void requester_release(struct qp *qp)
{
    if (!requester_of(qp))
        return;
    congestion_release(&requester_of(qp)->congestion);
    paths_release(&requester_of(qp)->paths);
    free(requester_of(qp)->detours.state);
    free(requester_of(qp)->flight.records);
    free(requester_of(qp));
    qp->requester_state = NULL;
}

static uint64_t offset_in(const struct qp *qp, const struct work *work, psn_t psn)
{
    return (uint64_t)(psn - work->first_psn) * qp->attr.mtu;
}

/* §6.2.2: every packet describes itself, so that it can be placed whenever it arrives. */
static void describe(const struct qp *qp, const struct work *work, psn_t psn,
                     struct mrc_packet *packet, mrc_time now)
{
    const uint64_t offset = offset_in(qp, work, psn);
    const bool last = psn == work_last_psn(work);
    packet_clear(packet);
    packet->bth.opcode = opcode_of_write(psn == work->first_psn, last, work_has_imm(work));
    packet->bth.p_key = qp->attr.p_key;
    packet->bth.dqp = qp->attr.dest_qpn;
    packet->bth.psn = psn_on_wire(psn);
    packet->bth.ts = qp->attr.timestamps;
    packet->meth.rqmsn = work->rqmsn;
    packet->meth.msn = work->msn;
    packet->reth.va = work->remote_address + offset;
    packet->reth.r_key = work->rkey;
    packet->reth.dmalen = (uint32_t)work->length;
    packet->immdt.value = work->imm;
    packet->payload_length = (uint32_t)MIN(work->length - offset, qp->attr.mtu);
    stamp(qp, packet, now);
}

static void transmit(struct qp *qp, uint32_t number, psn_t psn, struct mrc_packet *packet,
                     const struct path *path, mrc_time now)
{
    const uint64_t offset = offset_in(qp, qp_work(qp, number), psn);
    const uint32_t wire_bytes = qp_send_data(qp, number, offset, packet, path_route(qp, path), now);
    if (!wire_bytes)
        return;
    qp_count_sent(qp, packet->bth.rtx, now);
    congestion_on_send(&requester_of(qp)->congestion, wire_bytes, requester_of(qp)->flight.inflight,
                       now);
}

static psn_t window_end(const struct requester *requester)
{
    return requester->flight.cack_psn + 128 * (psn_t)requester->mpr;
}

/* What stops the next packet: MRC_WAIT_PORT if it needs only a port, MRC_WAITS if there is none. */
static enum mrc_wait find_obstacle(struct qp *qp, mrc_time now)
{
    struct requester *requester = requester_of(qp);
    struct flight *flight = &requester->flight;
    if (!flight->lost_count) {
        if (requester->next_work == qp->sends.tail)
            return MRC_WAITS;
        const struct work *work = qp_work(qp, requester->next_work);
        const bool begins = flight->next_psn == work->first_psn;
        if (begins && !qp_may_begin(qp, requester->next_work, now))
            return MRC_WAITS;
        /* §6.3.3: the responder has room for only so many immediates. */
        if (begins && work_has_imm(work) && requester->imms_out >= qp->attr.max_wimm)
            return MRC_WAIT_IMMEDIATES;
    }
    /* §7.4.4 */
    if ((flight->lost_count ? flight_lowest_lost(flight) : flight->next_psn) >
        window_end(requester))
        return MRC_WAIT_PSN_WINDOW;
    /* §8.3.1. A lost SACK can leave `inflight` too high with nothing left to correct it, so one
     * packet may always go when none is in flight. */
    if (congestion_window(&requester->congestion) <= (double)flight->inflight &&
        !flight_is_empty(flight))
        return requester->penalised ? MRC_WAIT_RECEIVER : MRC_WAIT_CONGESTION;
    if (!congestion_rate_allows(&requester->congestion, now))
        return MRC_WAIT_CONGESTION;
    return MRC_WAIT_PORT;
}

/* Adds the time since the last call to the counter of what the QP was waiting for. */
static void account_wait(struct qp *qp, enum mrc_wait next, mrc_time now)
{
    struct requester *requester = requester_of(qp);
    if (requester->waits_for != MRC_WAITS)
        qp->stats.waited_ps[requester->waits_for] += now - requester->waits_since;
    requester->waits_for = next;
    requester->waits_since = now;
}

/* A write of one packet can leave the asking to the next write, if that one is ready to follow. The
 * QP may have to wait for room for immediates first, so those in flight must draw a SACK anyway. */
static bool next_write_will_ask(const struct qp *qp, const struct work *work, mrc_time now)
{
    const uint32_t next = requester_of(qp)->next_work;
    return work->packets == 1 && next != qp->sends.tail && qp_work(qp, next)->doorbell <= now &&
           qp->attr.max_wimm * MAX(work->length, SACK_LEAST_PACKET_BYTES) >
               qp->attr.sack_threshold_bytes;
}

/* §7.5.2: the responder has no delayed-SACK timer, so ask for a SACK before falling silent. Asking
 * also draws a transport ACK, which takes room from the peer's own data. So a QP with many packets
 * in flight does not ask when a window closes: their SACKs will open it. */
static bool should_ask(const struct qp *qp, psn_t psn)
{
    enum { ENOUGH_SACKS = 4 };
    const struct requester *requester = requester_of(qp);
    const struct mrc_cc *cc = &requester->congestion.cc;
    const double window = congestion_window(&requester->congestion);
    const double inflight = (double)requester->flight.inflight;
    const double per_sack = qp->attr.sack_threshold_bytes;
    const bool window_closes = window - inflight < cc->packet_bytes;
    const bool rate_is_low =
        cc->rate_bps > 0 && cc->rate_bps * (double)cc->base_rtt_ps / 8e12 < 2 * per_sack;
    /* The second case would draw a SACK anyway, unless a mark or a loss has upset our count. */
    const bool waits_for_other_qps =
        requester->unsacked_bytes
            ? scheduler_wait_packets(qp) * cc->packet_bytes > cc->max_window_bytes / 2
            : inflight < 2 * per_sack && !pacer_has_room(&requester->pacing);
    return (window_closes && inflight < ENOUGH_SACKS * per_sack) || window < per_sack ||
           rate_is_low || psn == window_end(requester) || requester->pacing.pacer->engaged ||
           waits_for_other_qps;
}

/* Counts as the responder does, to foresee which packet will draw its next SACK. */
static void count_toward_sack(struct qp *qp, uint32_t payload_length)
{
    uint32_t *bytes = &requester_of(qp)->unsacked_bytes;
    *bytes += MAX(payload_length, SACK_LEAST_PACKET_BYTES);
    if (*bytes > qp->attr.sack_threshold_bytes)
        *bytes = 0;
}

/* Unless it is spacing packets out, the pacer lets a QP finish those that one SACK covers. */
static bool pacer_allows(struct requester *requester, mrc_time now)
{
    return !requester_is_paced(requester) ||
           (requester->unsacked_bytes && !requester->pacing.pacer->engaged) ||
           pacer_admits(&requester->pacing, now);
}

bool requester_needs_pacing(const struct qp *qp, mrc_time lost_sent_at)
{
    const struct requester *requester = requester_of(qp);
    return pacing_is_needed(&requester->pacing, &requester->congestion, &requester->flight,
                            lost_sent_at != NEVER && requester->delivered_at < lost_sent_at);
}

enum send_outcome requester_poll_send(struct qp *qp, uint16_t room, mrc_time now)
{
    struct requester *requester = requester_of(qp);
    struct flight *flight = &requester->flight;
    enum mrc_wait obstacle = find_obstacle(qp, now);
    if (obstacle != MRC_WAIT_PORT || !requester->paths.stocked)
        pacer_pass(&requester->pacing, now);
    else if (!pacer_allows(requester, now))
        obstacle = MRC_WAIT_CONGESTION;
    account_wait(qp, obstacle, now);
    if (obstacle == MRC_WAIT_PORT && !requester->paths.stocked)
        search_begin_if_all_denied(qp, now);
    if (obstacle != MRC_WAIT_PORT || !requester->paths.stocked)
        return SEND_IDLE;
    const bool again = flight->lost_count;
    const psn_t psn = again ? flight_lowest_lost(flight) : flight->next_psn;
    const struct record *lost = again ? flight_record(flight, psn) : NULL;
    const struct pick pick =
        pacing_pick_path(requester->pacing.pacer, &requester->paths, room,
                         again ? requester_path_of(requester, lost) : NULL, now);
    if (!pick.path)
        return SEND_NO_ROOM;

    const uint32_t number = again ? lost->work : requester->next_work;
    const struct work *work = qp_work(qp, number);
    struct mrc_packet packet;
    describe(qp, work, psn, &packet, now);
    if (!again) {
        if (flight->next_psn == flight->cack_psn + 1)
            requester->heard_at = now;
        requester->imms_out += psn == work->first_psn && work_has_imm(work);
        requester->next_work += psn == work_last_psn(work);
    }
    flight_reserve(flight, work_last_psn(work) + 1);
    struct record *record = flight_send(flight, psn, nominal_size(packet_udp_length(&packet)), now);
    record->work = number;
    record->path = (uint16_t)(pick.path - requester->paths.all);
    pacer_on_send(&requester->pacing, record->size, requester_paced_inflight(requester), now);
    packet.bth.rtx = again;
    count_toward_sack(qp, packet.payload_length);
    const bool ends_writes = psn == work_last_psn(work) && !next_write_will_ask(qp, work, now);
    packet.bth.a = ends_writes || again || pick.want_sample || should_ask(qp, psn);
    if (packet.bth.a)
        requester->unsacked_bytes = 0;
    recovery_on_send(qp, record, now);
    transmit(qp, number, psn, &packet, pick.path, now);
    return SEND_DONE;
}

void requester_send_duplicate(struct qp *qp, uint32_t work, psn_t psn, mrc_time now)
{
    struct requester *requester = requester_of(qp);
    const struct path *path = paths_pick_spare(&requester->paths);
    if (!path)
        return;
    struct mrc_packet packet;
    describe(qp, qp_work(qp, work), psn, &packet, now);
    packet.bth.rtx = packet.bth.a = 1;
    /* The SACK that it draws is no measure of any transmission that we have timed. */
    if (flight_remembers(&requester->flight, psn))
        flight_record(&requester->flight, psn)->transmissions = UINT8_MAX;
    transmit(qp, work, psn, &packet, path, now);
}

void requester_send_probe(struct qp *qp, struct path *path, mrc_time now)
{
    path->probe_out = true;
    path->probe_id = ++requester_of(qp)->probe_id;
    requester_of(qp)->probe_sent_ps[path->probe_id % TIMED_PROBES] = now;
    struct mrc_packet probe = {
        .bth = {.opcode = OP_PROBE,
                .p_key = qp->nic->device.config->control_p_key,
                .dqp = qp->attr.dest_qpn},
        .peth.probe_id = path->probe_id,
        .ids = {.spdcid = (uint16_t)qp->entry.key, .dpdcid = (uint16_t)qp->attr.dest_qpn},
    };
    stamp(qp, &probe, now);
    qp->stats.probes++;
    /* Table 7-8: as data, so that it meets the queues that data meets. */
    nic_send(qp->nic, &probe, path_route(qp, path), QUEUE_DATA + qp->attr.traffic_class, now);
}
