/* Receiver credits, at the sender: spending them, and asking for more. grants.h has the scheme. */
#include "transport/uet/grants.h"
#include "transport/uet/initiator.h"

/* In base round trips. A sender in a wide incast waits long for its turn, so it is slow to conclude
 * that a grant was lost. It grows slower still, or the reminders of many would fill the port. */
static const int REMINDER_RTTS[] = {16, 48, 96, 192};
enum { LAST_REMINDER = sizeof REMINDER_RTTS / sizeof *REMINDER_RTTS - 1 };
/* The demand's 24 bits must not run more than half their range ahead of the grants. */
enum { LONGEST_BACKLOG_BYTES = 1 << 28 };

void credit_start(struct initiator *initiator)
{
    const struct qp *qp = initiator->qp;
    initiator->credit.is_used = qp->attr.congestion == mrc_congestion_builtin("rccc");
    initiator->credit.granted = speculative_credit(qp);
    initiator->credit.packet_cost = credit_for_full_packet(qp);
}

/* What the packets that wait will cost. */
static int64_t count_backlog(struct initiator *initiator)
{
    const struct qp *qp = initiator->qp;
    const struct flight *flight = &initiator->flight;
    struct sender_credit *credit = &initiator->credit;
    const int64_t framing = credit_for(qp->nic, 0);
    const int64_t headers = credit->packet_cost - qp->attr.mtu;
    for (; credit->counted_work != qp->sends.tail; credit->counted_work++) {
        const struct work *work = qp_work(qp, credit->counted_work);
        credit->posted += (int64_t)work->length + work->packets * headers;
    }
    const int64_t lost = flight->sent_bytes - flight->credited_bytes - flight->inflight +
                         flight->lost_count * framing;
    return MIN(credit->posted - credit->first_sends + lost, LONGEST_BACKLOG_BYTES);
}

static uint32_t state_demand(struct initiator *initiator)
{
    struct sender_credit *credit = &initiator->credit;
    const int64_t demand = credit->spent + count_backlog(initiator);
    credit->stated = MAX(credit->stated, demand);
    return units_of_bytes(demand);
}

void credit_request(struct initiator *initiator, const struct path *path, mrc_time now)
{
    struct sender_credit *credit = &initiator->credit;
    if (!initiator_awaits_reply(initiator))
        initiator->heard_at = initiator->active_at = now;
    credit->reminders = credit->starved_at == now ? 0 : MIN(credit->reminders + 1, LAST_REMINDER);
    credit->starved_at = now;
    credit->is_request_out = true;
    const struct uet_headers request = {.next = UET_CREDIT_REQUEST,
                                        .value = state_demand(initiator)};
    if (path)
        initiator_send_control(initiator, request, path, now);
}

mrc_time credit_request_due(const struct initiator *initiator)
{
    const struct sender_credit *credit = &initiator->credit;
    if (!credit->starved_at || credit->is_request_out || !initiator->peer_pdcid)
        return NEVER;
    return credit->starved_at + REMINDER_RTTS[credit->reminders] * initiator_base_rtt(initiator);
}

bool credit_allows(struct initiator *initiator, mrc_time now)
{
    struct sender_credit *credit = &initiator->credit;
    if (!credit_is_short(initiator))
        return true;
    const int64_t needed = credit->spent + MIN(count_backlog(initiator), credit->packet_cost);
    if (needed <= credit->granted)
        return true;
    /* Only a write can open the target's side, so until then one at a time goes without credit. */
    if (!initiator->peer_pdcid)
        return flight_is_empty(&initiator->flight);
    if (!credit->starved_at) {
        credit->starved_at = now;
        credit->reminders = 0;
    }
    if (credit->stated < needed && !credit->is_request_out)
        credit_request(initiator, paths_pick_spare(&initiator->paths), now);
    initiator_settle(initiator, now);
    return false;
}

uint32_t credit_spend(struct initiator *initiator, const struct record *record)
{
    struct sender_credit *credit = &initiator->credit;
    if (!credit->is_used)
        return 0;
    const uint32_t cost = credit_for(initiator->qp->nic, record->size);
    if (credit->spent + cost <= credit->granted) /* else it goes to open the PDC, and is free */
        credit->spent += cost;
    credit->first_sends += record->transmissions == 1 ? cost : 0;
    return state_demand(initiator);
}

void credit_on_grant(struct initiator *initiator, uint32_t units)
{
    struct sender_credit *credit = &initiator->credit;
    const int64_t granted = bytes_of_units(units & PSN_MASK, credit->granted);
    if (granted <= credit->granted)
        return;
    credit->granted = granted;
    credit->starved_at = 0;
    credit->is_request_out = false;
}

void credit_forfeit(struct initiator *initiator)
{
    initiator->credit.spent = MAX(initiator->credit.spent, initiator->credit.granted);
}
