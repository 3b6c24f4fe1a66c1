/* What the RC requester sends. Only its congestion controller, the link's flow control, fences and
 * max_rd_atomic restrain it. */
#include "transport/rc/requester.h"

#include <stdlib.h>

/* Packets for each ACK. A window would stand still between rare ones. */
enum { ASK_EVERY = 16, ASK_EVERY_WITH_WINDOW = 4 };

void rc_requester_start(struct qp *qp, mrc_time now)
{
    (void)now;
    struct rc_requester *rc = qp->requester_state = allocate(1, sizeof *rc);
    rc->plane = plain_plane(qp, qp->attr.peer, 0);
    rc->unacked_psn = rc->next_psn = rc->unsent_psn = qp->posted_psn;
    rc->ack_requests = RING_OF(struct ack_request);
    if (rc_is_selective(qp))
        rc->scoreboard = scoreboard_create(qp);
    recovery_start(qp);
}

void rc_requester_release(struct qp *qp)
{
    if (!rc_requester_of(qp))
        return;
    ring_clear(&rc_requester_of(qp)->ack_requests);
    scoreboard_free(rc_requester_of(qp)->scoreboard);
    free(rc_requester_of(qp));
    qp->requester_state = NULL;
}

struct route rc_requester_route(const struct qp *qp)
{
    return plain_route(qp, qp->attr.peer, rc_requester_of(qp)->plane);
}

int64_t rc_inflight(const struct qp *qp)
{
    const struct rc_requester *rc = rc_requester_of(qp);
    if (!rc)
        return 0;
    return (rc->next_psn - rc->unacked_psn) * (int64_t)rc_congestion_of(qp)->cc.packet_bytes;
}

/* The built-in window counts short packets at their size, or it would limit the message rate. */
static bool window_is_full(const struct qp *qp)
{
    const bool is_exact = qp->nic->device.config->rc_has_window;
    return (double)(rc_inflight(qp) - (is_exact ? rc_requester_of(qp)->unused_bytes : 0)) >=
           congestion_window(rc_congestion_of(qp));
}

/* The headers of a packet of a write or a SEND. */
static void describe_data(const struct work *work, psn_t psn, struct mrc_packet *packet)
{
    const bool last = psn == work_last_psn(work);
    const bool is_send = work->opcode >= MRC_WORK_SEND;
    const uint8_t write = opcode_of_write(psn == work->first_psn, last, work_has_imm(work));
    packet->bth.opcode = opcode_as_rc(write) - (is_send ? OP_RC_WRITE_FIRST - OP_RC_SEND_FIRST : 0);
    packet->bth.se = last && work->is_solicited && work->opcode != MRC_WORK_WRITE;
    packet->immdt.value = work->imm;
}

/* The headers of a READ or an atomic. A READ that is resent asks only for what is missing. */
static void describe_fetch(const struct work *work, uint64_t offset, uint64_t most_bytes,
                           struct mrc_packet *packet)
{
    if (work->opcode == MRC_WORK_READ) {
        packet->bth.opcode = OP_RC_READ_REQUEST;
        packet->reth.va += offset;
        packet->reth.dmalen = (uint32_t)MIN(work->length - offset, most_bytes);
        return;
    }
    const bool is_add = work->opcode == MRC_WORK_FETCH_ADD;
    packet->bth.opcode = is_add ? OP_RC_FETCH_ADD : OP_RC_COMPARE_SWAP;
    packet->atomiceth.va = work->remote_address;
    packet->atomiceth.r_key = work->rkey;
    packet->atomiceth.swap_add = is_add ? work->atomic.compare_add : work->atomic.swap;
    packet->atomiceth.compare = is_add ? 0 : work->atomic.compare_add;
}

static void note_ack_request(struct qp *qp, const struct work *work, psn_t psn, mrc_time now)
{
    struct rc_requester *rc = rc_requester_of(qp);
    const psn_t answered_psn = rc->next_psn - 1;
    const bool is_timed = psn >= rc->unsent_psn && answered_psn == psn && !rc->scoreboard;
    const uint32_t unused_bytes =
        answered_psn == work_last_psn(work)
            ? (uint32_t)((uint64_t)work->packets * qp->attr.mtu - work->length)
            : 0;
    rc->unused_bytes += unused_bytes;
    *(struct ack_request *)ring_push(&rc->ack_requests) =
        (struct ack_request){answered_psn, is_timed ? now : NEVER, unused_bytes};
    rc->unasked = 0;
    recovery_on_ack_request(qp, now);
}

/* Sends the packet that has `psn`. A READ asks for the responses before `end_psn`. False if the QP
 * has failed. */
static bool send_packet(struct qp *qp, uint32_t number, psn_t psn, psn_t end_psn, bool asks_for_ack,
                        mrc_time now)
{
    const struct work *work = qp_work(qp, number);
    const bool is_fetch = work_is_fetch(work);
    const uint64_t offset = (uint64_t)(psn - work->first_psn) * qp->attr.mtu;
    struct mrc_packet packet = {
        .bth = {.p_key = qp->attr.p_key,
                .dqp = qp->attr.dest_qpn,
                .psn = psn_on_wire(psn),
                .a = asks_for_ack},
        .reth = {work->remote_address, work->rkey, (uint32_t)work->length},
        .payload_length = is_fetch ? 0 : (uint32_t)MIN(work->length - offset, qp->attr.mtu),
    };
    if (is_fetch)
        describe_fetch(work, offset, (uint64_t)(end_psn - psn) * qp->attr.mtu, &packet);
    else
        describe_data(work, psn, &packet);
    const uint32_t wire_bytes =
        qp_send_data(qp, number, offset, &packet, rc_requester_route(qp), now);
    if (!wire_bytes)
        return false;
    qp_count_sent(qp, psn < rc_requester_of(qp)->unsent_psn, now);
    congestion_on_send(rc_congestion_of(qp), wire_bytes, rc_inflight(qp), now);
    return true;
}

static void send_next(struct qp *qp, mrc_time now)
{
    struct rc_requester *rc = rc_requester_of(qp);
    const uint32_t number = rc->next_work;
    const struct work *work = qp_work(qp, number);
    const bool is_fetch = work_is_fetch(work);
    const psn_t psn = rc->next_psn;
    rc->next_psn = (is_fetch ? work_last_psn(work) : psn) + 1;
    const bool last = rc->next_psn > work_last_psn(work);
    const uint32_t ask_every =
        qp->nic->device.config->rc_has_window ? ASK_EVERY_WITH_WINDOW : ASK_EVERY;
    const bool asks = last || rc->cautious || window_is_full(qp) || ++rc->unasked == ask_every;
    if (asks)
        note_ack_request(qp, work, psn, now);
    if (!send_packet(qp, number, psn, rc->next_psn, asks, now))
        return;
    rc->unsent_psn = MAX(rc->unsent_psn, rc->next_psn);
    rc->next_work += last;
    rc->fetches += is_fetch;
    if (rc->scoreboard)
        scoreboard_on_send(qp, number, now);
}

static void resend_lost(struct qp *qp, mrc_time now)
{
    struct rc_requester *rc = rc_requester_of(qp);
    const struct resend lost = scoreboard_take_resend(qp, now);
    if (!ring_first(&rc->ack_requests)) /* the timeout runs only while there is one */
        *(struct ack_request *)ring_push(&rc->ack_requests) =
            (struct ack_request){lost.psn, NEVER, 0};
    recovery_on_ack_request(qp, now);
    if (send_packet(qp, lost.work, lost.psn, lost.psn + lost.packets, true, now))
        scoreboard_on_send(qp, rc->next_work - 1, now);
}

/* True if the next request must wait until earlier ones are answered. */
static bool awaits_replies(const struct qp *qp, const struct work *work)
{
    const struct rc_requester *rc = rc_requester_of(qp);
    if (work->is_fenced && rc->fetches)
        return true;
    return work_is_fetch(work) && (rc->fetches >= MAX(qp->attr.max_rd_atomic, 1) ||
                                   work_last_psn(work) - rc->unacked_psn >= PSN_HALF);
}

static bool has_new_packet(struct qp *qp, mrc_time now)
{
    const struct rc_requester *rc = rc_requester_of(qp);
    const psn_t window = rc->cautious ? 1 : rc->scoreboard ? SELECTIVE_WINDOW : PSN_HALF - 1;
    if (rc->next_work == qp->sends.tail || rc->next_psn - rc->unacked_psn >= window)
        return false;
    /* The window may have shrunk since the last packet left, and then no ACK is owed to open it. */
    if (window_is_full(qp) && ring_first(&rc->ack_requests))
        return false;
    const struct work *work = qp_work(qp, rc->next_work);
    return rc->next_psn != work->first_psn ||
           (!awaits_replies(qp, work) && qp_may_begin(qp, rc->next_work, now));
}

enum send_outcome rc_requester_poll_send(struct qp *qp, uint16_t room, mrc_time now)
{
    struct rc_requester *rc = rc_requester_of(qp);
    const bool resends = rc->scoreboard && scoreboard_has_resend(qp);
    if (!resends && !has_new_packet(qp, now))
        return SEND_IDLE;
    if (rc->resume_at > now) {
        qp_wake_by(qp, rc->resume_at);
        return SEND_IDLE;
    }
    if (!congestion_rate_allows(rc_congestion_of(qp), now))
        return SEND_IDLE;
    if (!(room >> rc->plane & 1))
        return SEND_NO_ROOM;
    if (resends)
        resend_lost(qp, now);
    else
        send_next(qp, now);
    return SEND_DONE;
}
