/* The initiator finds the packets that vanished, and decides which paths to blame. */
#include "transport/uet/initiator.h"

enum { PEAK_PERIOD_RTTS = 6 };
/* UET does not tell a sender that its peer has lost a port. So a whole plane is given up after this
 * many of its packets in a row have vanished; twice as many if queues are overflowing. */
enum { LOSSES_OF_A_DEAD_PLANE = 8 };

void losses_note_plane_works(struct initiator *initiator, const struct record *record)
{
    struct plane_health *plane =
        &initiator->planes[initiator_path_of(initiator, record)->view.plane];
    if (record->sent_ps > plane->worked_at)
        *plane = (struct plane_health){.worked_at = record->sent_ps};
    initiator->worked_at = MAX(initiator->worked_at, record->sent_ps);
}

void losses_note_delay(struct initiator *initiator, mrc_time delay, mrc_time now)
{
    const mrc_time period = now / (PEAK_PERIOD_RTTS * initiator_base_rtt(initiator));
    mrc_time *peaks = initiator->peak_delays;
    if (period != initiator->peak_period) {
        peaks[1] = period == initiator->peak_period + 1 ? peaks[0] : 0;
        peaks[0] = 0;
        initiator->peak_period = period;
    }
    peaks[0] = MAX(peaks[0], delay);
}

mrc_time losses_reorder_window(const struct initiator *initiator)
{
    const mrc_time peak = MAX(initiator->peak_delays[0], initiator->peak_delays[1]);
    return MAX(initiator->qp->attr.reorder_window_ps, peak);
}

static void blame(struct initiator *initiator, const struct record *record, mrc_time now)
{
    const struct pacer *pacer = initiator->pacing.pacer;
    /* A full queue drops some packets of a burst and passes others, perhaps with no mark. Only a
     * much later packet shows that no queue is to blame. */
    const bool later_packet_arrived =
        initiator->worked_at > record->sent_ps + losses_reorder_window(initiator);
    enum loss_doubt doubt = DOUBT_NONE;
    if (initiator->heard_at <= record->sent_ps)
        doubt = DOUBT_SILENCE;
    else if (pacer_sees_overflow(pacer, now))
        doubt = DOUBT_OVERFLOW;
    else if (!later_packet_arrived || !pacer->trims_are_reported || pacer_is_congested(pacer, now))
        doubt = DOUBT_BURST;
    const uint32_t number = initiator_path_of(initiator, record)->view.plane;
    paths_blame(&initiator->paths, initiator_path_of(initiator, record), record->sent_ps, doubt,
                now);

    struct plane_health *plane = &initiator->planes[number];
    if (doubt == DOUBT_SILENCE || record->sent_ps <= plane->worked_at ||
        ++plane->losses_since < LOSSES_OF_A_DEAD_PLANE * (doubt == DOUBT_OVERFLOW ? 2 : 1))
        return;
    *plane = (struct plane_health){.worked_at = now}; /* what is still out counts no more */
    paths_retire_plane(&initiator->paths, number, now);
}

bool losses_declare(struct initiator *initiator, struct record *record, bool timed_out,
                    mrc_time now)
{
    if (!spend_retry(initiator->qp, &record->retries, now))
        return false;
    const struct pacer_loss loss = {
        .size = record->size,
        .sent_at = record->sent_ps,
        .timed_out = timed_out,
        .needs_pacing = initiator_needs_pacing(initiator, record->sent_ps),
    };
    pacer_on_loss(&initiator->pacing, &loss, now);
    flight_lose(&initiator->flight, record);
    congestion_on_loss(&initiator->congestion, &(struct mrc_cc_loss){record->size, timed_out},
                       initiator->flight.inflight, now);
    /* Without NACKs, or before the first reply, a loss is the only sign of an overload. */
    if (!initiator->qp->attr.trims_are_reported || !initiator->peer_pdcid)
        credit_forfeit(initiator);
    initiator->credit.stated = 0; /* the latest demand may have vanished with the packet */
    blame(initiator, record, now);
    return true;
}

/* Sprayed packets overtake each other, so a hole alone means nothing. A missing packet is lost if a
 * later one has arrived by the same path, or a much later one by any. */
void losses_find(struct initiator *initiator, struct cause cause, struct missing missing,
                 mrc_time now)
{
    struct flight *flight = &initiator->flight;
    const struct path *same_path =
        nic_graph(initiator->qp->nic)->evs_keep_order ? cause.path : NULL;
    const mrc_time overdue = cause.sent_at - losses_reorder_window(initiator);
    for (uint16_t index = flight->oldest; index != NO_RECORD;) {
        struct record *record = flight_at(flight, index);
        index = record->newer;
        if (record->sent_ps >= cause.sent_at)
            return;
        if (record->sent_ps > overdue && initiator_path_of(initiator, record) != same_path)
            continue;
        const psn_t psn = flight_psn_of(flight, record);
        if (!missing.is_all && psn != missing.lowest &&
            (uint64_t)(psn - missing.bitmap_base) >= UET_BITMAP_PSNS)
            continue;
        initiator->qp->stats.fast_retransmits++;
        if (!losses_declare(initiator, record, false, now))
            return;
    }
}
