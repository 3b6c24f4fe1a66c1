/* The requester's timers: retransmission timeouts, probes after a silence, probes of bad paths,
 * and reminders for a transport ACK that never came. */
#include "transport/mrc/endpoint.h"
#include "transport/mrc/requester.h"

/* In base round trips. */
enum { PEAK_MEMORY = 8, TAIL_PROBE_REPEAT = 2, BAD_PROBE_FIRST = 8, BAD_PROBE_AFTER_REPLY = 2 };
enum { UNANSWERED_REMINDERS = 3 };
enum { LOSSES_OF_A_DEAD_PLANE = 16 }; /* in a row, with no delivery on it between them */
enum { TAIL_PROBE_DOUBLINGS = 5, BAD_PROBE_DOUBLINGS = 2, REPLIES_TO_REVIVE = 3 };

/* §7.4.4: a retransmission that no timeout caused starts the timer afresh. The back-off also ends
 * once the peer has answered something that left later, or a write would sleep on after an outage
 * for as long as the outage had lasted. */
static mrc_time expiry_of(const struct qp *qp, const struct record *record)
{
    const bool backs_off = record->backed_off && requester_of(qp)->answered_at <= record->sent_ps;
    return record->sent_ps + timeout_after(qp, backs_off ? record->timeouts : 0);
}

static mrc_time recent_peak_delay(const struct qp *qp, mrc_time now)
{
    const struct requester *requester = requester_of(qp);
    return now - requester->peak_delay_at < PEAK_MEMORY * qp->base_rtt_ps ? requester->peak_delay
                                                                          : 0;
}

void recovery_note_delay(struct qp *qp, mrc_time rtt, mrc_time now)
{
    mrc_time delay = rtt - requester_of(qp)->congestion.cc.least_rtt_ps;
    if (delay >= recent_peak_delay(qp, now)) {
        requester_of(qp)->peak_delay = delay;
        requester_of(qp)->peak_delay_at = now;
    }
}

mrc_time recovery_reorder_window(const struct qp *qp, mrc_time now)
{
    return MAX(qp->attr.reorder_window_ps, recent_peak_delay(qp, now));
}

/* Congestion is not failure. Where it shows as trims, a packet that vanishes was normally lost to a
 * fault. But the queue of trimmed headers can overflow too, and then a sender hears nothing. */
static enum loss_doubt doubt_about(const struct qp *qp, const struct record *record, mrc_time now)
{
    const struct requester *requester = requester_of(qp);
    const struct pacer *pacer = requester->pacing.pacer;
    const bool has_heard = requester->heard_at > record->sent_ps;
    if (!has_heard && (requester->search.unanswered || requester->tail_probed_at))
        return DOUBT_SILENCE;
    if (pacer_sees_overflow(pacer, now))
        return DOUBT_OVERFLOW;
    /* A probe passes the queues, so its reply may come while a packet still waits in them. Where
     * the last hop does not mark, only a much later packet shows that no queue is to blame. */
    const mrc_time much_later = pacer->last_hop_marks ? 0 : recovery_reorder_window(qp, now);
    const bool no_later_packet_arrived =
        has_heard && requester->overtaken_at <= record->sent_ps + much_later;
    /* Marks come by chance, so a QP with few packets may see a long queue only as a delay. */
    const bool saw_queue =
        pacer_is_congested(pacer, now) || recent_peak_delay(qp, now) > qp->attr.reorder_window_ps;
    return no_later_packet_arrived || !qp->attr.trims_are_reported || saw_queue ? DOUBT_BURST
                                                                                : DOUBT_NONE;
}

void recovery_declare_lost(struct qp *qp, struct record *record, mrc_time now)
{
    struct requester *requester = requester_of(qp);
    const struct pacer_loss shared = {.size = record->size,
                                      .sent_at = record->sent_ps,
                                      .timed_out = record->backed_off,
                                      .needs_pacing = requester_needs_pacing(qp, record->sent_ps)};
    pacer_on_loss(&requester->pacing, &shared, now);
    flight_lose(&requester->flight, record);
    const struct mrc_cc_loss loss = {.lost_bytes = record->size, .timed_out = record->backed_off};
    congestion_on_loss(&requester->congestion, &loss, requester->flight.inflight, now);
    struct path *path = requester_path_of(requester, record);
    const enum loss_doubt doubt = doubt_about(qp, record, now);
    if (paths_blame(&requester->paths, path, record->sent_ps, doubt, now))
        record->blamed = record->path + 1;
    /* Where switches hash the EVs, a QP holds far more EVs than there are paths. Retiring those of
     * a dead plane one by one would cost a timeout for each few of them. */
    const uint32_t plane = path->view.plane;
    if (nic_graph(qp->nic)->switches_choose && (doubt == DOUBT_NONE || doubt == DOUBT_BURST) &&
        requester->paths.planes[plane].losses_in_row >= LOSSES_OF_A_DEAD_PLANE)
        paths_retire_plane(&requester->paths, plane, now);
}

/* A paced QP has few samples of its own, so it goes by those of all QPs to its destination. */
static mrc_time silence_before_probing(const struct qp *qp, mrc_time now)
{
    const struct pacer *pacer = requester_of(qp)->pacing.pacer;
    const mrc_time usual = recovery_reorder_window(qp, now);
    if (!pacer->engaged)
        return usual;
    const mrc_time queued =
        MAX(pacer->peak_rtt + pacer->peak_rtt / 4, qp->attr.reorder_window_ps + qp->base_rtt_ps);
    return MAX(usual, queued);
}

/* A packet is in flight, or reminders for a transport ACK have brought no reply of any kind. */
static bool awaits_reply(const struct requester *requester)
{
    return !flight_is_empty(&requester->flight) ||
           (requester->ack_reminders > UNANSWERED_REMINDERS &&
            requester->heard_at <= requester->ack_owed_since);
}

static mrc_time tail_probe_due(const struct qp *qp, mrc_time now)
{
    const struct requester *requester = requester_of(qp);
    const mrc_time last = requester->tail_probed_at;
    if (requester->search.is_on || !awaits_reply(requester))
        return NEVER;
    if (!last)
        return requester->active_at + silence_before_probing(qp, now);
    return last + (TAIL_PROBE_REPEAT * qp->base_rtt_ps
                   << MIN(requester->tail_probes - 1, TAIL_PROBE_DOUBLINGS));
}

/* The oldest write has all arrived; or nothing is left to wait for, as when a NAK was lost. */
static bool awaits_transport_ack(const struct qp *qp)
{
    const struct flight *flight = &requester_of(qp)->flight;
    const struct work *oldest = ring_first(&qp->sends);
    return oldest && (work_last_psn(oldest) <= flight->cack_psn ||
                      (flight_is_empty(flight) && !flight->lost_count &&
                       flight->next_psn > flight->cack_psn + 1));
}

/* The responder sends its transport ACK together with the last SACK. If only the SACK came, the ACK
 * is probably lost: resend after one reorder window, not a full timeout. */
static mrc_time reminder_due(const struct qp *qp)
{
    const struct requester *requester = requester_of(qp);
    if (!requester->ack_owed_since)
        return NEVER;
    if (!requester->ack_reminders)
        return requester->ack_owed_since + qp->attr.reorder_window_ps;
    const bool backs_off = requester->heard_at <= requester->ack_owed_since;
    return requester->ack_owed_since +
           timeout_after(qp, backs_off ? requester->ack_reminders - 1U : 0);
}

void recovery_on_send(struct qp *qp, const struct record *record, mrc_time now)
{
    struct requester *requester = requester_of(qp);
    requester->active_at = now;
    requester->tail_probed_at = 0;
    if (record->backed_off && requester->search.unanswered &&
        requester->flight.oldest == requester->flight.newest)
        search_count_try(&requester->search);
    requester->has_backed_off |= record->backed_off && record->timeouts > qp->attr.retry_linear;
    requester->timeout_at = MIN(requester->timeout_at, expiry_of(qp, record));
    qp_wake_by(qp, MIN(requester->timeout_at, tail_probe_due(qp, now)));
}

void recovery_on_feedback(struct qp *qp, mrc_time now)
{
    struct requester *requester = requester_of(qp);
    requester->heard_at = now;
    search_end(qp, NULL, now);
    if (requester->has_backed_off) /* look at each packet's timer again */
        qp_wake_by(qp, requester->timeout_at = now);
    if (!awaits_transport_ack(qp))
        requester->ack_owed_since = requester->ack_reminders = 0;
    else if (!requester->ack_owed_since)
        requester->ack_owed_since = now;
    qp_wake_by(qp, MAX(now, MIN(reminder_due(qp), tail_probe_due(qp, now))));
}

void recovery_on_probe_reply(struct qp *qp, struct path *path, mrc_time now)
{
    path->probe_out = false;
    if (path->state != MRC_EV_ASSUMED_BAD)
        return;
    path->misses_in_row = 0;
    path->probe_due_ps = now + BAD_PROBE_AFTER_REPLY * qp->base_rtt_ps;
    qp_wake_by(qp, path->probe_due_ps);
    if (++path->replies_in_row == REPLIES_TO_REVIVE)
        paths_revive(&requester_of(qp)->paths, path, now);
}

void recovery_recheck_bad_paths(struct qp *qp, mrc_time now)
{
    struct paths *paths = &requester_of(qp)->paths;
    for (struct path *path = paths->all; path < paths->all + paths->count; path++) {
        if (path->state != MRC_EV_ASSUMED_BAD)
            continue;
        path->probe_out = false;
        path->misses_in_row = 0;
        path->replies_in_row = REPLIES_TO_REVIVE - 1;
        path->probe_due_ps = now;
    }
    qp_wake_by(qp, now);
}

/* What was sent on a plane that has gone down, or sent blind while all were, is resent at once.
 * That is no path's fault, and no sign of congestion. It does spend a retry, or ports that flap
 * faster than a round trip would keep a packet alive for ever. */
static void follow_planes(struct qp *qp, mrc_time now)
{
    struct requester *requester = requester_of(qp);
    struct flight *flight = &requester->flight;
    const uint16_t open =
        qp_open_planes(qp) | (requester->detours.planes & nic_live_ports(qp->nic));
    const uint16_t changed = requester->paths.open ^ open;
    if (!changed)
        return;
    if (changed & open)
        search_hasten(&requester->search, now);
    paths_follow_ports(&requester->paths, open, now);
    struct record *record = flight_at(flight, flight->oldest);
    for (struct record *next; record && requester->paths.open; record = next) {
        next = flight_at(flight, record->newer);
        uint32_t plane = requester_path_of(requester, record)->view.plane;
        if ((changed | ~requester->paths.open) >> plane & 1) {
            if (!spend_retry(qp, &record->retries, now))
                return;
            flight_lose(flight, record);
            record->backed_off = false;
        }
    }
}

static void expire_packets(struct qp *qp, mrc_time now)
{
    struct requester *requester = requester_of(qp);
    struct flight *flight = &requester->flight;
    requester->timeout_at = NEVER;
    requester->has_backed_off = false;
    for (struct record *record = flight_at(flight, flight->oldest), *next; record; record = next) {
        next = flight_at(flight, record->newer);
        if (expiry_of(qp, record) > now) {
            requester->has_backed_off |=
                expiry_of(qp, record) > record->sent_ps + timeout_after(qp, 0);
            requester->timeout_at = MIN(requester->timeout_at, expiry_of(qp, record));
            continue;
        }
        qp->stats.timeouts++;
        requester->paths.timed_out_ps = now;
        if (!spend_retry(qp, &record->retries, now))
            return;
        record->timeouts += record->timeouts < UINT8_MAX;
        record->backed_off = true;
        if (requester->paths.open >> requester_path_of(requester, record)->view.plane & 1)
            recovery_declare_lost(qp, record, now);
        else
            flight_lose(flight, record);
    }
}

/* Asks for a lost transport ACK. A probe draws only a SACK, so this sends a duplicate packet. */
static void remind(struct qp *qp, mrc_time now)
{
    struct requester *requester = requester_of(qp);
    const struct flight *flight = &requester->flight;
    uint8_t retries = requester->ack_reminders - 1; /* the first reminder is free */
    if (requester->ack_reminders && !spend_retry(qp, &retries, now))
        return;
    requester->ack_reminders += requester->ack_reminders < UINT8_MAX;
    requester->ack_owed_since = now;
    psn_t psn = MIN(work_last_psn(ring_first(&qp->sends)), flight->cack_psn + 1);
    requester_send_duplicate(qp, qp->sends.head, psn, now);
}

static void schedule_bad_probe(struct qp *qp, struct path *path, mrc_time now)
{
    /* Over a slow or long path, a probe must have time to be answered before the next. */
    mrc_time usual = MAX(BAD_PROBE_FIRST * qp->base_rtt_ps, 2 * qp->stats.rtt_ps)
                     << path->misses_in_row;
    double spread = 0.75 + 0.5 * random_fraction(&qp->random);
    path->probe_due_ps = now + (mrc_time)(spread * (double)usual);
}

/* §9.3.1. Returns when the next is due. */
static mrc_time probe_bad_paths(struct qp *qp, mrc_time now)
{
    struct paths *paths = &requester_of(qp)->paths;
    mrc_time next = NEVER;
    for (struct path *path = paths->all; path < paths->all + paths->count; path++) {
        if (path->state != MRC_EV_ASSUMED_BAD || !(paths->open >> path->view.plane & 1))
            continue;
        if (!path->probe_due_ps) {
            schedule_bad_probe(qp, path, now);
        } else if (path->probe_due_ps <= now) {
            if (path->probe_out) {
                path->replies_in_row = 0;
                path->misses_in_row += path->misses_in_row < BAD_PROBE_DOUBLINGS;
            }
            if (!requester_port_is_backlogged(qp, path) &&
                pacer_take_probe(requester_of(qp)->pacing.pacer, false, now))
                requester_send_probe(qp, path, now);
            schedule_bad_probe(qp, path, now);
        }
        next = MIN(next, path->probe_due_ps);
    }
    return next;
}

/* §7.4.6. If the pacer refuses the probe, the QP backs off just as if it had gone unanswered. */
static void probe_tail(struct qp *qp, mrc_time now)
{
    struct requester *requester = requester_of(qp);
    if (search_begin_if_unreachable(qp, silence_before_probing(qp, now), now))
        return;
    pacer_on_silence(&requester->pacing, requester->active_at,
                     requester_needs_pacing(qp, requester->active_at), now);
    /* §7.4.5: a packet that has had its fast retransmission waits for the timeout, probe or not. */
    const struct record *oldest = flight_at(&requester->flight, requester->flight.oldest);
    const bool urgent = !oldest || !oldest->fast_resent || oldest->backed_off;
    if (requester->paths.stocked && pacer_take_probe(requester->pacing.pacer, urgent, now)) {
        requester_send_probe(qp, paths_pick_spare(&requester->paths), now);
        search_count_try(&requester->search);
    }
    if (!requester->tail_probed_at)
        requester->tail_probes = 0;
    requester->tail_probes += requester->tail_probes < UINT8_MAX;
    requester->tail_probed_at = now;
}

void requester_handle_timeout(struct qp *qp, mrc_time now)
{
    struct requester *requester = requester_of(qp);
    follow_planes(qp, now);
    if (qp->state == MRC_QP_RTS && requester->timeout_at <= now)
        expire_packets(qp, now);
    if (qp->state == MRC_QP_RTS && reminder_due(qp) <= now)
        remind(qp, now);
    if (qp->state != MRC_QP_RTS)
        return;
    if (tail_probe_due(qp, now) <= now)
        probe_tail(qp, now);
    congestion_handle_timeout(&requester->congestion, requester->flight.inflight, now);
    pacer_update(&requester->pacing, requester_paced_inflight(requester), now);
    const bool has_writes = ring_first(&qp->sends);
    if (requester->detours.planes && has_writes)
        qp_wake_by(qp, detours_continue(qp, now));
    if (requester->search.is_on)
        qp_wake_by(qp, search_continue(qp, now));
    else if (requester->paths.bad_count && has_writes) /* an idle QP does not probe */
        qp_wake_by(qp, probe_bad_paths(qp, now));
    qp_wake_by(qp, MIN(requester->timeout_at, MIN(reminder_due(qp), tail_probe_due(qp, now))));
}
