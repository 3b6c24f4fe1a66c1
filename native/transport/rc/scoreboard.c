/* The RC requester's record of each PSN under selective recovery. scoreboard.h has the rules. */
#include "transport/rc/requester.h"

#include <stdlib.h>

enum { MOST_PROBES = 6 };           /* in one silence; each waits twice as long as the one before */
enum { PROBE_AFTER_RTTS = 2 };      /* beyond the reorder wait */
enum { RESEND_TAKES_RTTS = 2 };     /* at most, unless it is reordered too */
enum { ROUND_TRIP_LASTS_RTTS = 8 }; /* then the longest round trip may halve */
enum { CHECKS_PER_RTT = 4 };        /* at most, since a check reads every slot */

struct slot {
    mrc_time since; /* when it was last sent or, if later, when it was found missing */
    uint32_t work;
    bool is_held; /* by the responder, which cannot execute it yet */
    bool is_lost; /* and waits to be resent */
    bool was_resent;
};

static struct scoreboard *board_of(const struct qp *qp)
{
    return rc_requester_of(qp)->scoreboard;
}

struct scoreboard *scoreboard_create(const struct qp *qp)
{
    struct scoreboard *board = allocate(1, sizeof *board);
    board->slots = RING_OF(struct slot);
    board->slots.head = board->slots.tail = (uint32_t)qp->posted_psn;
    board->lost = RING_OF(psn_t);
    board->responses = RING_OF(struct early_packet);
    board->executed_psn = board->reported_psn = board->measured_psn = qp->posted_psn;
    board->check_at = NEVER;
    board->expects_loss = qp->nic->device.config->flow.control == MRC_FLOW_NONE;
    return board;
}

void scoreboard_free(struct scoreboard *board)
{
    if (!board)
        return;
    ring_clear(&board->slots);
    ring_clear(&board->lost);
    early_clear(&board->responses);
    free(board);
}

/* ---- Slots --------------------------------------------------------------------------------- */

/* The first PSN without a slot. Only the response to a long READ can outrun the slots. */
static psn_t slots_end(const struct qp *qp)
{
    const struct rc_requester *rc = rc_requester_of(qp);
    return MIN(rc->next_psn, rc->unacked_psn + SELECTIVE_WINDOW);
}

static struct slot *slot_of(const struct qp *qp, psn_t psn)
{
    const struct ring *slots = &board_of(qp)->slots;
    CHECK((uint32_t)psn - slots->head < slots->tail - slots->head);
    return ring_at(slots, (uint32_t)psn);
}

static void add_slots(struct qp *qp, uint32_t work, mrc_time now)
{
    struct ring *slots = &board_of(qp)->slots;
    while (slots->tail != (uint32_t)slots_end(qp))
        *(struct slot *)ring_push(slots) = (struct slot){.since = now, .work = work};
}

/* True if the packet, or the response that has this PSN, is needed and not known to have arrived.
 * Until a READ has been executed, its first PSN stands for all of it. */
static bool is_wanted(const struct qp *qp, psn_t psn)
{
    const struct scoreboard *board = board_of(qp);
    const struct slot *slot = slot_of(qp, psn);
    const struct work *work = qp_work(qp, slot->work);
    if (work_is_fetch(work) && work->first_psn < board->executed_psn)
        return !early_find(&board->responses, psn);
    if (psn < board->executed_psn || (work_is_fetch(work) && psn != work->first_psn))
        return false;
    /* A responder drops a packet that it held, if at its turn no receive is posted. */
    return !slot->is_held || psn == board->executed_psn;
}

static void mark_lost(struct qp *qp, psn_t psn)
{
    struct slot *slot = slot_of(qp, psn);
    if (!slot->is_lost)
        *(psn_t *)ring_push(&board_of(qp)->lost) = psn;
    slot->is_lost = true;
}

/* ---- Time ---------------------------------------------------------------------------------- */

static mrc_time round_trip(const struct qp *qp)
{
    return MAX(board_of(qp)->round_trip_ps, rc_congestion_of(qp)->cc.base_rtt_ps);
}

static mrc_time reorder_wait(const struct qp *qp)
{
    return (mrc_time)(qp->nic->device.config->rc_reorder_rtts * (double)round_trip(qp));
}

static void note_delay(struct qp *qp, mrc_time delay, mrc_time now)
{
    struct scoreboard *board = board_of(qp);
    if (delay < board->round_trip_ps &&
        now - board->measured_at < ROUND_TRIP_LASTS_RTTS * board->round_trip_ps)
        return;
    board->round_trip_ps = MAX(delay, board->round_trip_ps / 2);
    board->measured_at = now;
}

static mrc_time probe_time(const struct qp *qp)
{
    const struct rc_requester *rc = rc_requester_of(qp);
    const struct scoreboard *board = rc->scoreboard;
    if (!board->expects_loss || board->probes == MOST_PROBES || !ring_first(&rc->ack_requests) ||
        ring_first(&board->lost))
        return NEVER;
    const mrc_time silence = reorder_wait(qp) + PROBE_AFTER_RTTS * round_trip(qp);
    return MAX(board->heard_at, board->sent_at) + (silence << board->probes);
}

static void set_timer(struct qp *qp, mrc_time now)
{
    qp_wake_by(qp, MAX(now, MIN(board_of(qp)->check_at, probe_time(qp))));
}

/* ---- What the requester learns ------------------------------------------------------------- */

void scoreboard_on_send(struct qp *qp, uint32_t work, mrc_time now)
{
    add_slots(qp, work, now);
    board_of(qp)->sent_at = now;
    set_timer(qp, now);
}

void scoreboard_on_progress(struct qp *qp, mrc_time now)
{
    const struct rc_requester *rc = rc_requester_of(qp);
    struct scoreboard *board = rc->scoreboard;
    board->slots.head = (uint32_t)rc->unacked_psn;
    early_drop_before(&board->responses, rc->unacked_psn);
    add_slots(qp, rc->next_work - 1, now);
}

/* `psn` is the highest that a reply has reported so far. */
static void measure_round_trip(struct qp *qp, psn_t psn, mrc_time now)
{
    const struct slot *slot = slot_of(qp, psn);
    const struct work *work = qp_work(qp, slot->work);
    const mrc_time rtt = now - slot->since, believable = round_trip(qp) + round_trip(qp) / 4;
    if (slot->was_resent || (work_is_fetch(work) && psn != work->first_psn))
        return;
    /* A later resend may have drawn the reply, long after this packet arrived. */
    if (board_of(qp)->resent_at > slot->since && rtt > believable) {
        note_delay(qp, believable, now);
        return;
    }
    note_delay(qp, rtt, now);
    rc_note_round_trip(qp, rtt, psn < work_last_psn(work), now);
}

/* Marks the packets that the responder holds, and returns the PSN after the last of them. */
static psn_t read_bitmap(struct qp *qp, const struct mrc_packet *ack, psn_t first_psn)
{
    const psn_t end_psn = MIN(slots_end(qp), first_psn + 8 * (psn_t)ack->payload_length);
    psn_t after_held = first_psn;
    for (psn_t psn = MAX(first_psn, rc_requester_of(qp)->unacked_psn); psn < end_psn; psn++)
        if (ack->payload[(psn - first_psn) / 8] >> (psn - first_psn) % 8 & 1) {
            slot_of(qp, psn)->is_held = true;
            after_held = psn + 1;
        }
    return after_held;
}

/* A bitmap ends with the word that reaches a packet which has arrived. After an outage that packet
 * may be too far ahead to have a bit, but the words before the last still show what is missing. */
static psn_t last_word_of_bitmap(const struct qp *qp, const struct mrc_packet *ack, psn_t first_psn)
{
    return MIN(slots_end(qp), first_psn + 8 * ((psn_t)ack->payload_length - 4));
}

static void start_waits(struct qp *qp, psn_t psn, psn_t end_psn, mrc_time now)
{
    for (end_psn = MIN(end_psn, slots_end(qp)); psn < end_psn; psn++)
        slot_of(qp, psn)->since = now;
}

void scoreboard_on_reply(struct qp *qp, const struct mrc_packet *packet, psn_t executed_psn,
                         mrc_time now)
{
    const struct rc_requester *rc = rc_requester_of(qp);
    struct scoreboard *board = rc->scoreboard;
    const bool is_response = packet->bth.opcode != OP_RC_ACKNOWLEDGE;
    const bool is_nak = !is_response && packet->aeth.syndrome & SYNDROME_KIND;
    const bool is_ack = !is_response && !is_nak;
    const psn_t arrived_psn =
        is_ack ? read_bitmap(qp, packet, executed_psn) : executed_psn + is_nak;
    const psn_t reported_psn =
        is_ack ? MAX(arrived_psn, last_word_of_bitmap(qp, packet, executed_psn)) : arrived_psn;
    if (arrived_psn > board->measured_psn && arrived_psn <= slots_end(qp))
        measure_round_trip(qp, arrived_psn - 1, now);
    /* A long READ has one round trip to measure, but its responses show the reordering itself. */
    if (is_response && executed_psn > rc->unacked_psn && executed_psn < board->executed_psn &&
        executed_psn <= slots_end(qp) && !slot_of(qp, executed_psn - 1)->was_resent)
        note_delay(qp, now - slot_of(qp, executed_psn - 1)->since, now);
    start_waits(qp, board->executed_psn, executed_psn, now);
    start_waits(qp, board->reported_psn, reported_psn, now);
    /* ACKs wait behind responses, so while those come, the gaps of an older ACK may have closed. */
    if (is_response && executed_psn > board->executed_psn)
        board->reported_psn = executed_psn;
    if (executed_psn >= board->executed_psn)
        board->reported_psn = MAX(board->reported_psn, reported_psn);
    board->executed_psn = MAX(board->executed_psn, executed_psn);
    board->measured_psn = MAX(board->measured_psn, arrived_psn);
    board->heard_at = now;
    board->probes = 0;
    board->check_at = MIN(board->check_at, now + reorder_wait(qp));
    set_timer(qp, now);
}

/* ---- What it resends ----------------------------------------------------------------------- */

static void report_loss(struct qp *qp, uint32_t packets, mrc_time now)
{
    struct scoreboard *board = board_of(qp);
    struct congestion *congestion = rc_congestion_of(qp);
    board->expects_loss = true;
    if (now - board->slowed_at < round_trip(qp))
        return;
    board->slowed_at = now;
    const struct mrc_cc_loss loss = {.lost_bytes = packets * congestion->cc.packet_bytes};
    congestion_on_loss(congestion, &loss, rc_inflight(qp), now);
}

/* A resend that no reply has followed is left to the probes, which back off. */
static void find_losses(struct qp *qp, mrc_time now)
{
    struct scoreboard *board = board_of(qp);
    const psn_t end_psn = MIN(board->reported_psn, slots_end(qp));
    const mrc_time wait = reorder_wait(qp), rtt = round_trip(qp);
    mrc_time next_due = NEVER;
    uint32_t found = 0;
    for (psn_t psn = rc_requester_of(qp)->unacked_psn; psn < end_psn; psn++) {
        const struct slot *slot = slot_of(qp, psn);
        if (slot->is_lost || (slot->was_resent && slot->since > board->heard_at) ||
            !is_wanted(qp, psn))
            continue;
        const mrc_time due = slot->since + MAX(wait, slot->was_resent * RESEND_TAKES_RTTS * rtt);
        if (due > now) {
            next_due = MIN(next_due, due);
        } else {
            mark_lost(qp, psn);
            found++;
        }
    }
    board->check_at = MAX(next_due, now + rtt / CHECKS_PER_RTT);
    if (found)
        report_loss(qp, found, now);
}

void scoreboard_probe(struct qp *qp)
{
    const psn_t oldest = rc_requester_of(qp)->unacked_psn;
    psn_t newest = slots_end(qp) - 1;
    while (newest > oldest && !is_wanted(qp, newest))
        newest--;
    mark_lost(qp, oldest);
    mark_lost(qp, newest);
    board_of(qp)->expects_loss = true;
}

void scoreboard_handle_timeout(struct qp *qp, mrc_time now)
{
    struct scoreboard *board = board_of(qp);
    if (board->check_at <= now)
        find_losses(qp, now);
    if (probe_time(qp) <= now) {
        board->probes++;
        scoreboard_probe(qp);
    }
    set_timer(qp, now);
}

bool scoreboard_give_up_on(struct qp *qp, psn_t end_psn)
{
    const psn_t oldest = rc_requester_of(qp)->unacked_psn;
    if (slot_of(qp, oldest)->is_lost)
        return false;
    for (psn_t psn = oldest; psn < MIN(end_psn, slots_end(qp)); psn++)
        mark_lost(qp, psn);
    return true;
}

bool scoreboard_has_resend(struct qp *qp)
{
    struct ring *lost = &board_of(qp)->lost;
    for (const psn_t *psn; (psn = ring_first(lost)); lost->head++) {
        if (*psn < rc_requester_of(qp)->unacked_psn)
            continue;
        if (is_wanted(qp, *psn))
            return true;
        slot_of(qp, *psn)->is_lost = false;
    }
    return false;
}

static psn_t take_lost(struct qp *qp, mrc_time now)
{
    struct ring *lost = &board_of(qp)->lost;
    const psn_t psn = *(psn_t *)ring_at(lost, lost->head++);
    struct slot *slot = slot_of(qp, psn);
    slot->since = now;
    slot->is_lost = false;
    slot->was_resent = true;
    board_of(qp)->resent_at = now;
    return psn;
}

struct resend scoreboard_take_resend(struct qp *qp, mrc_time now)
{
    struct scoreboard *board = board_of(qp);
    const psn_t psn = take_lost(qp, now);
    struct resend resend = {slot_of(qp, psn)->work, psn, 1};
    const struct work *work = qp_work(qp, resend.work);
    if (work_is_fetch(work) && work->first_psn >= board->executed_psn)
        resend.packets = work->packets;
    else if (work_is_fetch(work))
        for (; psn + resend.packets <= work_last_psn(work) && scoreboard_has_resend(qp) &&
               *(psn_t *)ring_first(&board->lost) == psn + resend.packets;
             resend.packets++)
            take_lost(qp, now);
    return resend;
}
