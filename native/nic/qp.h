/* A queue pair (QP) and its states. Its queues are in work.h and receives.h, and what it says on
 * the wire is up to its transport. */
#pragma once

#include "base/random.h"
#include "base/ring.h"
#include "nic/intake.h"
#include "nic/nic.h"
#include "nic/receives.h"
#include "nic/region.h"
#include "nic/work.h"

/* The host's side of a QP. It changes only between windows. All is zero for a schedule's QP, whose
 * completions go to the runner. */
struct qp_host {
    struct cq *send_cq, *recv_cq;
    struct mrc_program *program; /* that posts to it, if one does */
    uint32_t epoch;              /* changes at each reset, so that older notices can be dropped */
    uint32_t sends, receives;    /* that the program has posted, and has no completion for */
    uint8_t cause;               /* an mrc_cause, for its first failed completion */
    bool reports_next_send;
};

struct qp {
    struct table_entry entry; /* its number */
    struct nic *nic;
    const struct transport *transport;
    enum mrc_qp_state state;
    bool ready;
    uint8_t turn_packets; /* sent in this turn */
    struct qp *previous_ready, *next_ready;
    struct timer timer;
    struct random random;
    mrc_time base_rtt_ps;   /* R, and what long cables add on its paths; set on entering RTR */
    struct far_timing *far; /* see distance.h */
    bool connected;         /* it has been in RTR since its last reset */
    bool reported_plugin_fault;
    bool reports_next_resend;
    uint8_t owed_responses; /* READs and atomics that it has yet to answer in full */
    uint32_t recent_rkey;   /* that its peer used last; only a hint for prefetching */
    /* Only its transport knows what these point to. Each is NULL until that makes it. */
    void *requester_state, *responder_state, *shared_state;

    struct ring sends;             /* of work, from the oldest that is not complete */
    mrc_time message_turn_at;      /* of the latest work that has one; see qp_may_begin */
    psn_t posted_psn;              /* the first that no work has taken */
    uint16_t posted_imms;          /* writes with immediate so far */
    uint32_t unreported_sends;     /* completed without a signal since the last completion */
    struct ring receives;          /* of `struct receives` */
    struct read_ahead *read_ahead; /* NULL unless it is sending from a program's memory */
    struct send_log *send_log;     /* or NULL */
    struct qp_host host;
    struct srq *srq;              /* if set, its receives come from there */
    struct receives held_receive; /* for the message in progress, unless its `count` is 0 */
    bool lacked_receive;          /* the latest qp_complete_receive found none */

    struct mrc_qp_attr attr;
    struct mrc_qp_stats stats;
    struct series series[3];      /* by mrc_qp_series */
    struct series *shared_series; /* if set, its samples go there instead */
};

struct qp *qp_create(struct nic *nic, uint32_t qpn, enum mrc_transport transport);
void qp_destroy(struct qp *qp, mrc_time now);
void qp_clear_series(struct qp *qp);
void qp_modify(struct qp *qp, enum mrc_qp_state state, const struct mrc_qp_attr *attr,
               mrc_time now);
void qp_handle_timeout(struct qp *qp, mrc_time now);

/* For transports. */
struct mrc_notice *qp_notify(struct qp *qp, enum mrc_notice_kind kind, mrc_time now);
void qp_report_completion(struct qp *qp, struct mrc_completion completion, mrc_time now);
/* An asynchronous event that is no failure. A schedule's QP reports none. */
void qp_report_event(struct qp *qp, enum mrc_event event, mrc_time now);
/* Tells the host, once, that a plug-in gave a value out of range. */
void qp_report_plugin_fault(struct qp *qp, enum mrc_plugin_fault fault, mrc_time now);
/* Enters ERROR. Send number `culprit` gets the status, and the rest are flushed. */
void qp_fail(struct qp *qp, uint32_t culprit, enum mrc_status status, enum mrc_event event,
             mrc_time now);

static inline bool qp_may_send(const struct qp *qp)
{
    return qp->state == MRC_QP_RTS || (qp->state == MRC_QP_RTR && qp->owed_responses);
}

static inline void qp_wake_by(struct qp *qp, mrc_time latest)
{
    timers_set_by(&qp->nic->timers, &qp->timer, latest);
}

/* Every packet of an incoming write, and of all before it, has been placed. */
static inline void qp_report_placed(struct qp *qp, mrc_time now)
{
    if (qp->attr.reports_writes)
        qp_notify(qp, MRC_NOTICE_PLACED, now);
}

static inline struct work *qp_work(const struct qp *qp, uint32_t number)
{
    CHECK(number - qp->sends.head < qp->sends.tail - qp->sends.head);
    return ring_at(&qp->sends, number);
}

static inline struct sge_list qp_sges_of(const struct qp *qp, const struct work *work)
{
    return (struct sge_list){&qp->nic->regions, sges_in(&work->sges, work->sge_count),
                             work->sge_count, qp->attr.pd};
}

/* `recent` is one of the NIC's lists of recent QPs. The latest is first. */
static inline void note_recent_qp(const struct qp *recent[RECENT_QPS], const struct qp *qp)
{
    if (recent[0] == qp)
        return;
    for (unsigned place = RECENT_QPS - 1; place; place--)
        recent[place] = recent[place - 1];
    recent[0] = qp;
}

/* The region in which the QP's peer may have this access to the whole range, or NULL. */
static inline struct region *qp_remote_region(struct qp *qp, uint32_t rkey, uint64_t address,
                                              uint64_t length, enum mrc_access access)
{
    if (qp->attr.refused_access & access)
        return NULL;
    qp->recent_rkey = rkey;
    note_recent_qp(qp->nic->recent_receivers, qp);
    return region_find_for(&qp->nic->regions, rkey, qp->attr.pd, address, length, access);
}

static inline bool qp_has_cqs(const struct qp *qp)
{
    return qp->host.send_cq;
}

static inline struct qp *nic_find_qp(const struct nic *nic, uint32_t qpn)
{
    struct table_entry *entry = table_find(&nic->qps, qpn);
    return entry ? CONTAINER_OF(entry, struct qp, entry) : NULL;
}

/* For a transport that has found the QP that a packet names, or NULL: why that QP cannot take it.
 */
static inline enum mrc_discard qp_check_arrival(const struct qp *qp,
                                                const struct transport *transport,
                                                const struct mrc_packet *packet)
{
    if (!qp || qp->transport != transport)
        return MRC_DISCARD_UNKNOWN_QP;
    if (!qp->connected)
        return MRC_DISCARD_QP_STATE;
    return nic_sender(qp->nic, packet) == qp->attr.peer ? MRC_DISCARD_NONE : MRC_DISCARD_SOURCE;
}

static inline enum series_kind qp_series_kind(enum mrc_qp_series which)
{
    if (which == MRC_SERIES_RECEIVED_BYTES)
        return SERIES_SUM;
    return which == MRC_SERIES_CWND_BYTES ? SERIES_LAST : SERIES_MAX;
}

static inline void qp_sample(struct qp *qp, enum mrc_qp_series which, uint64_t value, mrc_time now)
{
    struct series *series = qp->shared_series ? qp->shared_series : qp->series;
    series_add(&series[which], qp_series_kind(which), &qp->nic->device.config->sampling, now,
               value);
}

/* Counts a data packet that has been sent. */
static inline void qp_count_sent(struct qp *qp, bool is_resend, mrc_time now)
{
    *(is_resend ? &qp->stats.retransmits : &qp->stats.packets) += 1;
    if (is_resend && qp->reports_next_resend) {
        qp->reports_next_resend = false;
        qp_notify(qp, MRC_NOTICE_RESENT, now);
    }
}

/* Counts a packet whose payload has been placed. */
static inline void qp_count_received(struct qp *qp, uint32_t length, mrc_time now)
{
    qp->stats.packets_received++;
    qp->stats.bytes_received += length;
    qp_sample(qp, MRC_SERIES_RECEIVED_BYTES, length, now);
    intake_count_placed(qp->nic, length, now);
}
