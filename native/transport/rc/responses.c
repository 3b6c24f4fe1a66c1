/* All that the RC responder sends: ACKs, NAKs, and the responses to READs and atomics.
 *
 * Replies must arrive in the order of their PSNs, since a requester takes a later one as a sign
 * that an earlier response was lost. Responses are data, and wait for the QP's turn at its port. So
 * from a QP's first READ or atomic on, its ACKs and NAKs wait behind them, and travel in the same
 * traffic class. Until then they are control packets, and go ahead of all data. */
#include "nic/read_ahead.h"
#include "nic/scheduler.h"
#include "transport/rc/responder.h"

#include <stdlib.h>

static struct mrc_packet reply_packet(const struct qp *qp, uint8_t opcode, psn_t psn)
{
    return (struct mrc_packet){.bth = {.opcode = opcode,
                                       .p_key = qp->attr.p_key,
                                       .dqp = qp->attr.dest_qpn,
                                       .psn = psn_on_wire(psn)}};
}

static unsigned data_queue(const struct qp *qp)
{
    return QUEUE_DATA + qp->attr.traffic_class;
}

/* ---- ACKs and NAKs ------------------------------------------------------------------------- */

static void send_acknowledge(struct qp *qp, uint8_t syndrome, psn_t psn, mrc_time now)
{
    const struct rc_responder *rc = rc_responder_of(qp);
    struct mrc_packet packet = reply_packet(qp, OP_RC_ACKNOWLEDGE, psn);
    packet.aeth.syndrome = syndrome;
    packet.aeth.msn = rc->msn & PSN_MASK;
    qp->stats.nacks_sent += syndrome != SYNDROME_ACK;
    uint8_t bitmap[SACK_MOST_BYTES];
    const bool is_latest_ack = syndrome == SYNDROME_ACK && psn + 1 == rc->expected_psn;
    const uint32_t length = is_latest_ack ? reordering_write_bitmap(qp, bitmap) : 0;
    packet.payload_length = length;
    const struct draft draft =
        nic_begin(qp->nic, &packet, rc->route, rc->fetches ? data_queue(qp) : QUEUE_CONTROL);
    if (length)
        memcpy(draft.frame->bytes + draft.payload_at, bitmap, length);
    nic_finish(qp->nic, &packet, draft, now);
}

static void send_refusal(struct qp *qp, mrc_time now)
{
    const struct rc_responder *rc = rc_responder_of(qp);
    const bool is_access = rc->nak_syndrome == SYNDROME_REMOTE_ACCESS;
    const enum mrc_event event = is_access ? MRC_EVENT_QP_ACCESS_ERR : MRC_EVENT_QP_REQ_ERR;
    send_acknowledge(qp, rc->nak_syndrome, rc->refused_psn, now);
    qp_fail(qp, qp->sends.head, MRC_STATUS_WR_FLUSH_ERR, rc->has_told_host ? MRC_EVENT_NONE : event,
            now);
}

void responses_acknowledge(struct qp *qp, uint8_t syndrome, psn_t psn, mrc_time now)
{
    struct fetches *fetches = rc_responder_of(qp)->fetches;
    if (!qp->owed_responses) {
        send_acknowledge(qp, syndrome, psn, now);
    } else if (!fetches->waiting_syndrome || psn >= fetches->waiting_psn) {
        fetches->waiting_syndrome = syndrome;
        fetches->waiting_psn = psn;
    }
}

void responses_refuse(struct qp *qp, uint8_t syndrome, psn_t psn, mrc_time now)
{
    struct rc_responder *rc = rc_responder_of(qp);
    rc->has_refused = true;
    rc->nak_syndrome = syndrome;
    rc->refused_psn = psn;
    if (!qp->owed_responses || qp->state == MRC_QP_ERROR)
        send_refusal(qp, now);
}

/* ---- Which responses are owed -------------------------------------------------------------- */

/* The fetch that came `age` before the latest one. Those before the first are empty. */
static struct fetch *fetch_at(struct fetches *fetches, uint32_t age)
{
    return &fetches->latest[(fetches->count - 1 - age) % MRC_MAX_RD_ATOMIC];
}

static void set_owed(struct qp *qp, struct fetch *fetch, bool is_owed)
{
    qp->owed_responses += is_owed - fetch->is_owed;
    fetch->is_owed = is_owed;
}

bool responses_have_room(const struct qp *qp)
{
    struct fetches *fetches = rc_responder_of(qp)->fetches;
    if (!fetches)
        return true;
    const struct fetch *oldest = fetch_at(fetches, MAX(qp->attr.max_dest_rd_atomic, 1) - 1);
    return oldest->unsent == oldest->packets;
}

void responses_add(struct qp *qp, struct fetch fetch)
{
    struct rc_responder *rc = rc_responder_of(qp);
    if (!rc->fetches) {
        rc->fetches = allocate(1, sizeof *rc->fetches);
        rc->fetches->repeats = RING_OF(struct repeat);
    }
    rc->fetches->count++;
    rc->fetches->waiting_syndrome = 0; /* the response will acknowledge all before it */
    struct fetch *slot = fetch_at(rc->fetches, 0);
    set_owed(qp, slot, false);
    *slot = fetch;
    set_owed(qp, slot, true);
    scheduler_add(qp);
}

/* The requester has gone back, and will repeat each later request too. Until it does, an answer to
 * one of those would only look like another gap. */
static void drop_later_replies(struct qp *qp, uint32_t age)
{
    struct fetches *fetches = rc_responder_of(qp)->fetches;
    while (age--)
        set_owed(qp, fetch_at(fetches, age), false);
    fetches->waiting_syndrome = 0;
}

/* The age of the fetch whose response has this PSN, or MRC_MAX_RD_ATOMIC if none has. */
static uint32_t age_of(struct fetches *fetches, psn_t psn)
{
    for (uint32_t age = 0; fetches && age < MRC_MAX_RD_ATOMIC; age++) {
        const struct fetch *fetch = fetch_at(fetches, age);
        if (psn >= fetch->first_psn && psn - fetch->first_psn < fetch->packets)
            return age;
    }
    return MRC_MAX_RD_ATOMIC;
}

static void report_loss(struct qp *qp, psn_t packets, mrc_time now)
{
    const struct mrc_cc_loss loss = {(double)packets * qp->attr.mtu, false};
    congestion_on_loss(rc_congestion_of(qp), &loss, rc_inflight(qp), now);
}

/* Go-back-N: all from packet `index` on is sent again. */
static void restart_response(struct qp *qp, uint32_t age, uint32_t index, mrc_time now)
{
    struct fetch *fetch = fetch_at(rc_responder_of(qp)->fetches, age);
    if (fetch->is_owed && fetch->next <= index) /* it is still to come */
        return;
    if (index < fetch->unsent)
        report_loss(qp, fetch->unsent - index, now);
    drop_later_replies(qp, age);
    fetch->first = fetch->next = index;
    set_owed(qp, fetch, true);
}

/* Selective recovery: only the packets that are asked for, and have been sent before. */
static void repeat_part(struct qp *qp, const struct fetch *fetch, psn_t psn, uint32_t bytes,
                        mrc_time now)
{
    struct ring *repeats = &rc_responder_of(qp)->fetches->repeats;
    const psn_t asked = bytes ? (bytes - 1) / qp->attr.mtu + 1 : 1;
    const psn_t end_psn = MIN(psn + asked, fetch->first_psn + fetch->unsent);
    const bool is_first = !ring_first(repeats);
    if (end_psn <= psn || repeats->tail - repeats->head >= SELECTIVE_WINDOW)
        return;
    *(struct repeat *)ring_push(repeats) = (struct repeat){psn, psn, end_psn};
    qp->owed_responses += is_first;
    if (is_first)
        report_loss(qp, end_psn - psn, now);
}

void responses_repeat(struct qp *qp, const struct mrc_packet *packet, psn_t psn, mrc_time now)
{
    struct fetches *fetches = rc_responder_of(qp)->fetches;
    const uint32_t age = age_of(fetches, psn);
    if (age == MRC_MAX_RD_ATOMIC)
        return;
    if (rc_is_selective(qp))
        repeat_part(qp, fetch_at(fetches, age), psn, packet->reth.dmalen, now);
    else
        restart_response(qp, age, (uint32_t)(psn - fetch_at(fetches, age)->first_psn), now);
    scheduler_add(qp);
}

/* ---- Sending them -------------------------------------------------------------------------- */

/* Counts packets of a response: those from `first` up to `end` were asked for, and `next` is due.
 */
struct part {
    uint32_t first, next, end;
};

/* The region is looked up for each packet, since it may have been deregistered meanwhile. */
static bool read_payload(struct qp *qp, const struct fetch *fetch, struct part part, uint8_t *out,
                         uint32_t length)
{
    struct fetches *fetches = rc_responder_of(qp)->fetches;
    const uint64_t offset = (uint64_t)part.next * qp->attr.mtu;
    const uint64_t address = fetch->address + offset, left = fetch->length - offset;
    const struct region *region =
        qp_remote_region(qp, fetch->rkey, address, left, MRC_ACCESS_REMOTE_READ);
    fetches->readings += part.next == part.first;
    if (region && region->plan.backing == MRC_BACKING_PROCESS)
        return read_ahead(&fetches->read_ahead, fetches->readings, region, address, left, out,
                          length);
    return region && region_read(region, address, out, length);
}

static uint8_t opcode_of_response(const struct fetch *fetch, struct part part)
{
    const bool first = part.next == part.first, last = part.next + 1 == part.end;
    if (fetch->is_atomic)
        return OP_RC_ATOMIC_ACKNOWLEDGE;
    if (last)
        return first ? OP_RC_READ_RESPONSE_ONLY : OP_RC_READ_RESPONSE_LAST;
    return first ? OP_RC_READ_RESPONSE_FIRST : OP_RC_READ_RESPONSE_MIDDLE;
}

/* False if the memory of a READ is gone. */
static bool send_response(struct qp *qp, const struct fetch *fetch, struct part part, mrc_time now)
{
    const struct route route = rc_responder_of(qp)->route;
    const uint32_t length = MIN(fetch->length - part.next * qp->attr.mtu, qp->attr.mtu);
    struct mrc_packet packet =
        reply_packet(qp, opcode_of_response(fetch, part), fetch->first_psn + part.next);
    packet.aeth.syndrome = SYNDROME_ACK;
    packet.aeth.msn = fetch->msn & PSN_MASK;
    packet.atomicacketh.original = fetch->original;
    packet.payload_length = length;
    const struct draft draft = nic_begin(qp->nic, &packet, route, data_queue(qp));
    if (length && !read_payload(qp, fetch, part, draft.frame->bytes + draft.payload_at, length)) {
        frame_free(qp->nic->device.frames, draft.frame);
        return false;
    }
    const uint32_t wire_bytes = nic_finish(qp->nic, &packet, draft, now) + ETH_OVERHEAD_BYTES;
    qp_count_sent(qp, part.next < fetch->unsent, now);
    qp->stats.plane_bytes[route.plane] += length;
    congestion_on_send(rc_congestion_of(qp), wire_bytes, rc_inflight(qp), now);
    return true;
}

static void refuse_read(struct qp *qp, psn_t psn, mrc_time now)
{
    struct ring *repeats = &rc_responder_of(qp)->fetches->repeats;
    qp->owed_responses -= repeats->head != repeats->tail;
    repeats->head = repeats->tail;
    drop_later_replies(qp, MRC_MAX_RD_ATOMIC);
    responses_refuse(qp, SYNDROME_REMOTE_ACCESS, psn, now);
}

static void send_repeat(struct qp *qp, mrc_time now)
{
    struct fetches *fetches = rc_responder_of(qp)->fetches;
    struct repeat *repeat = ring_first(&fetches->repeats);
    const uint32_t age = age_of(fetches, repeat->next_psn);
    if (age < MRC_MAX_RD_ATOMIC) { /* else the requester has completed it meanwhile */
        const struct fetch *fetch = fetch_at(fetches, age);
        const struct part part = {(uint32_t)(repeat->first_psn - fetch->first_psn),
                                  (uint32_t)(repeat->next_psn - fetch->first_psn),
                                  (uint32_t)(repeat->end_psn - fetch->first_psn)};
        if (!send_response(qp, fetch, part, now)) {
            refuse_read(qp, repeat->next_psn, now);
            return;
        }
    }
    if (age == MRC_MAX_RD_ATOMIC || ++repeat->next_psn == repeat->end_psn)
        fetches->repeats.head++;
    qp->owed_responses -= !ring_first(&fetches->repeats);
}

static void send_oldest_owed(struct qp *qp, mrc_time now)
{
    struct fetches *fetches = rc_responder_of(qp)->fetches;
    uint32_t age = MRC_MAX_RD_ATOMIC - 1;
    while (age && !fetch_at(fetches, age)->is_owed)
        age--;
    struct fetch *fetch = fetch_at(fetches, age);
    CHECK(fetch->is_owed);
    if (!send_response(qp, fetch, (struct part){fetch->first, fetch->next, fetch->packets}, now)) {
        refuse_read(qp, fetch->first_psn + fetch->next, now);
        return;
    }
    set_owed(qp, fetch, ++fetch->next < fetch->packets);
    fetch->unsent = MAX(fetch->unsent, fetch->next);
}

static void after_last_response(struct qp *qp, mrc_time now)
{
    struct fetches *fetches = rc_responder_of(qp)->fetches;
    free(fetches->read_ahead);
    fetches->read_ahead = NULL;
    if (rc_responder_of(qp)->has_refused)
        send_refusal(qp, now);
    else if (fetches->waiting_syndrome)
        send_acknowledge(qp, fetches->waiting_syndrome, fetches->waiting_psn, now);
    fetches->waiting_syndrome = 0;
}

enum send_outcome rc_responder_poll_send(struct qp *qp, uint16_t room, mrc_time now)
{
    struct rc_responder *rc = rc_responder_of(qp);
    if (!congestion_rate_allows(rc_congestion_of(qp), now))
        return SEND_IDLE;
    if (!(room >> rc->route.plane & 1))
        return SEND_NO_ROOM;
    if (ring_first(&rc->fetches->repeats))
        send_repeat(qp, now);
    else
        send_oldest_owed(qp, now);
    if (!qp->owed_responses && qp->state != MRC_QP_ERROR)
        after_last_response(qp, now);
    return SEND_DONE;
}
