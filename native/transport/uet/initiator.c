/* What the initiator sends, and when it may. */
#include "transport/uet/initiator.h"

#include "nic/distance.h"
#include "nic/scheduler.h"

#include <stdlib.h>

enum { MOST_CLOSES = 4 };

static uint32_t nominal_size_of(const struct uet_headers *headers, uint32_t payload_length)
{
    return nominal_size(UDP_BYTES + uet_length(headers) + payload_length + UET_CRC_BYTES);
}

static struct uet_headers blank_request(const struct initiator *initiator)
{
    return (struct uet_headers){.type = initiator->credit.is_used ? UET_REQUEST_CC : UET_REQUEST,
                                .next = UET_NEXT_REQUEST};
}

void initiator_start(struct qp *qp, mrc_time now)
{
    struct nic *nic = qp->nic;
    struct initiator *initiator = qp->requester_state = allocate(1, sizeof *initiator);
    initiator->qp = qp;
    initiator->waits_for = MRC_WAITS;
    initiator->wire_offset = qp->attr.sq_psn - (uint32_t)qp->posted_psn;
    flight_start(&initiator->flight, qp->posted_psn, 128 * qp->attr.mpr);
    credit_start(initiator);
    const struct uet_headers request = blank_request(initiator);
    congestion_start(&initiator->congestion, qp, nominal_size_of(&request, qp->attr.mtu),
                     nic->device.port_count, qp_idle_rtt(qp), now);
    pacer_join(&initiator->pacing, uet_pacer_slot(qp), qp,
               initiator->congestion.cc.max_window_bytes);
    paths_start(&initiator->paths, qp, &uet_endpoint_of(nic)->uplinks, nic_live_ports(nic), now);
}

void initiator_drop_pdc(struct initiator *initiator)
{
    pdc_close(&uet_endpoint_of(initiator->qp->nic)->initiators, &initiator->pdc);
    initiator->wire_offset += initiator->closes_sent != 0;
    initiator->peer_pdcid = initiator->closes_sent = 0;
}

void initiator_stop(struct qp *qp, mrc_time now)
{
    struct initiator *initiator = initiator_of(qp);
    if (!initiator || !initiator->pacing.pacer) /* memory ran out while it was starting */
        return;
    initiator_drop_pdc(initiator);
    pacer_leave(&initiator->pacing, now);
}

void initiator_release(struct qp *qp)
{
    struct initiator *initiator = initiator_of(qp);
    if (!initiator)
        return;
    free(initiator->probes);
    free(initiator->flight.records);
    paths_release(&initiator->paths);
    congestion_release(&initiator->congestion);
    free(initiator);
    qp->requester_state = NULL;
}

/* Until the target has named its side, each packet says where the PDC begins, and can open it. */
static void address(const struct initiator *initiator, struct uet_headers *headers, psn_t psn)
{
    headers->psn = initiator_wire_psn(initiator, psn);
    headers->spdcid = (uint16_t)initiator->pdc.key;
    headers->dpdcid = initiator->peer_pdcid;
    if (initiator->peer_pdcid)
        return;
    headers->flags |= UET_SYN;
    headers->dpdcid = (uint16_t)(psn - initiator->start_psn);
}

void initiator_send_control(struct initiator *initiator, struct uet_headers control,
                            const struct path *path, mrc_time now)
{
    const struct qp *qp = initiator->qp;
    const struct flight *flight = &initiator->flight;
    control.type = UET_CONTROL;
    address(initiator, &control, flight->next_psn - (control.next != UET_CLOSE));
    /* A probe goes as data, so that it meets the queues that data meets. */
    const unsigned queue =
        control.next == UET_PROBE ? QUEUE_DATA + qp->attr.traffic_class : QUEUE_CONTROL;
    uet_send(qp->nic, &control, path_route(qp, path), queue, now);
}

/* If no close gets through, the target keeps its side until the QP's next PDC takes its place. */
void initiator_close(struct initiator *initiator, mrc_time now)
{
    const struct path *path = paths_pick_spare(&initiator->paths);
    const uint8_t flags = UET_ACK_REQUEST | (initiator->closes_sent ? UET_RETX : 0);
    initiator->active_at = now;
    if (initiator->closes_sent++ == MOST_CLOSES || !path)
        initiator_drop_pdc(initiator);
    else
        initiator_send_control(initiator, (struct uet_headers){.next = UET_CLOSE, .flags = flags},
                               path, now);
}

/* A new PDC need not wait for the last one's close to be acknowledged. */
static bool ensure_pdc(struct initiator *initiator, mrc_time now)
{
    if (initiator->closes_sent)
        initiator_drop_pdc(initiator);
    if (initiator->pdc.key)
        return true;
    initiator->start_psn = initiator->flight.next_psn;
    if (pdc_open(&uet_endpoint_of(initiator->qp->nic)->initiators, &initiator->pdc))
        return true;
    qp_wake_by(initiator->qp, now + timeout_after(initiator->qp, 0));
    return false;
}

static bool has_packet(struct initiator *initiator, mrc_time now)
{
    struct qp *qp = initiator->qp;
    if (initiator->flight.lost_count)
        return true;
    if (initiator->next_work == qp->sends.tail)
        return false;
    return initiator->flight.next_psn != qp_work(qp, initiator->next_work)->first_psn ||
           qp_may_begin(qp, initiator->next_work, now);
}

static bool psn_window_is_full(const struct initiator *initiator)
{
    const struct flight *flight = &initiator->flight;
    return flight->next_psn - flight->cack_psn > 128 * (psn_t)initiator->qp->attr.mpr;
}

static bool congestion_window_is_full(const struct initiator *initiator)
{
    const struct congestion *congestion = &initiator->congestion;
    return !flight_is_empty(&initiator->flight) &&
           (double)initiator->flight.inflight + congestion->cc.packet_bytes >
               congestion_window(congestion);
}

/* MRC_WAIT_PORT if the next packet needs only a port, and MRC_WAITS if there is none to send. */
static enum mrc_wait find_wait(struct initiator *initiator, mrc_time now)
{
    enum mrc_wait wait = MRC_WAIT_PORT;
    if (!has_packet(initiator, now) || !initiator->paths.stocked || !ensure_pdc(initiator, now))
        wait = MRC_WAITS;
    else if (!initiator->flight.lost_count && psn_window_is_full(initiator))
        wait = MRC_WAIT_PSN_WINDOW;
    else if (congestion_window_is_full(initiator) ||
             !congestion_rate_allows(&initiator->congestion, now))
        wait = MRC_WAIT_CONGESTION;
    else if (!credit_allows(initiator, now))
        wait = MRC_WAIT_RECEIVER;
    if (wait != MRC_WAIT_PORT) {
        pacer_pass(&initiator->pacing, now);
        return wait;
    }
    /* Unless it is spacing packets out, the pacer does not part the packets that one ACK covers. */
    const bool is_exempt = !initiator->congestion.controller->shared_pacing ||
                           (initiator->unacked_bytes && !initiator->pacing.pacer->engaged);
    return is_exempt || pacer_admits(&initiator->pacing, now) ? wait : MRC_WAIT_CONGESTION;
}

/* The target acknowledges every few packets, and has no timer for the rest. So the initiator asks
 * whenever it is about to pause, unless enough other ACKs are on their way to keep it going. */
static bool is_about_to_pause(const struct initiator *initiator)
{
    enum { ENOUGH_ACKS = 4 };
    const struct qp *qp = initiator->qp;
    const struct mrc_cc *cc = &initiator->congestion.cc;
    const bool few_acks_are_due =
        initiator->flight.inflight < ENOUGH_ACKS * (int64_t)qp->attr.sack_threshold_bytes;
    const bool is_spaced_out =
        (cc->rate_bps > 0 && cc->rate_bps < cc->line_bps) || initiator->pacing.pacer->engaged;
    const bool next_turn_is_far =
        scheduler_wait_packets(qp) * cc->packet_bytes > cc->max_window_bytes / 2 ||
        (!initiator->unacked_bytes && !pacer_has_room(&initiator->pacing));
    return psn_window_is_full(initiator) ||
           (few_acks_are_due && (congestion_window_is_full(initiator) ||
                                 credit_is_short(initiator) || is_spaced_out || next_turn_is_far));
}

static struct uet_headers describe_write(const struct initiator *initiator, uint32_t number,
                                         psn_t psn)
{
    const struct qp *qp = initiator->qp;
    const struct work *work = qp_work(qp, number);
    struct uet_headers headers = blank_request(initiator);
    address(initiator, &headers, psn);
    headers.offset = (int16_t)(initiator->flight.cack_psn - psn);
    headers.ses.opcode = UET_OP_WRITE;
    headers.ses.flags = UET_DELIVERY_COMPLETE | (psn == work_last_psn(work) ? UET_END : 0);
    if (psn == work->first_psn)
        headers.ses.flags |= UET_START | (work_has_imm(work) ? UET_HEADER_DATA : 0);
    headers.ses.message_id = (uint16_t)(number % UINT16_MAX + 1);
    headers.ses.target = qp->attr.dest_qpn;
    headers.ses.initiator = qp->entry.key;
    headers.ses.address = work->remote_address;
    headers.ses.key = work->rkey;
    headers.ses.header_data = work_has_imm(work) ? work->imm : 0;
    headers.ses.message_offset = (uint32_t)(psn - work->first_psn) * qp->attr.mtu;
    headers.ses.length = (uint32_t)work->length;
    return headers;
}

static void send_write(struct initiator *initiator, uint32_t number, psn_t psn, struct pick pick,
                       mrc_time now)
{
    struct qp *qp = initiator->qp;
    struct flight *flight = &initiator->flight;
    struct uet_headers headers = describe_write(initiator, number, psn);
    const bool is_resend = psn < flight->next_psn, ends = headers.ses.flags & UET_END;
    const uint32_t length = MIN(headers.ses.length - headers.ses.message_offset, qp->attr.mtu);
    if (!initiator_awaits_reply(initiator) && !is_resend)
        initiator->heard_at = now;
    initiator->active_at = now;
    initiator->next_work += ends && !is_resend;
    struct record *record = flight_send(flight, psn, nominal_size_of(&headers, length), now);
    record->work = number;
    record->path = (uint16_t)(pick.path - initiator->paths.all);
    headers.value = credit_spend(initiator, record);
    pacer_on_send(&initiator->pacing, record->size, pacing_inflight(&initiator->congestion, flight),
                  now);

    initiator->unacked_bytes += MAX(length, SACK_LEAST_PACKET_BYTES);
    if (initiator->unacked_bytes > qp->attr.sack_threshold_bytes)
        initiator->unacked_bytes = 0;
    if (is_resend || ends || pick.want_sample || is_about_to_pause(initiator)) {
        headers.flags |= UET_ACK_REQUEST | (is_resend ? UET_RETX : 0);
        initiator->unacked_bytes = 0;
    }
    /* There is no BTH, but the NIC reads its `rtx` to choose the DSCP. */
    struct mrc_packet packet = {.uet = &headers, .bth.rtx = is_resend, .payload_length = length};
    const uint32_t wire_bytes = qp_send_data(qp, number, headers.ses.message_offset, &packet,
                                             path_route(qp, pick.path), now);
    if (!wire_bytes)
        return;
    qp_count_sent(qp, is_resend, now);
    congestion_on_send(&initiator->congestion, wire_bytes, flight->inflight, now);
    initiator_settle(initiator, now);
}

enum send_outcome initiator_poll_send(struct qp *qp, uint16_t room, mrc_time now)
{
    struct initiator *initiator = initiator_of(qp);
    struct flight *flight = &initiator->flight;
    if (initiator->waits_for != MRC_WAITS)
        qp->stats.waited_ps[initiator->waits_for] += now - initiator->waits_since;
    initiator->waits_since = now;
    initiator->waits_for = find_wait(initiator, now);
    if (initiator->waits_for != MRC_WAIT_PORT)
        return SEND_IDLE;
    const psn_t psn = flight->lost_count ? flight_lowest_lost(flight) : flight->next_psn;
    const struct record *lost = flight->lost_count ? flight_record(flight, psn) : NULL;
    const struct pick pick =
        pacing_pick_path(initiator->pacing.pacer, &initiator->paths, room,
                         lost ? initiator_path_of(initiator, lost) : NULL, now);
    if (!pick.path)
        return SEND_NO_ROOM;
    send_write(initiator, lost ? lost->work : initiator->next_work, psn, pick, now);
    return SEND_DONE;
}
