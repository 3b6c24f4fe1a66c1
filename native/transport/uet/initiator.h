/* A QP as the initiator of writes.
 *
 *   initiator.c  what is sent, and when; opening and closing the PDC
 *   acks.c       ACKs, NACKs and credits
 *   losses.c     the losses that they show
 *   timers.c     what is done when nothing comes back
 *   probes.c     finding the entropy values (EVs) that work
 *   credit.c     the sender's side of receiver credits (grants.h) */
#pragma once

#include "transport/retries.h"
#include "transport/uet/endpoint.h"

/* Credit counts bytes on the wire, from the QP's first packet on. */
struct sender_credit {
    bool is_used;
    int64_t granted, spent;
    int64_t packet_cost;   /* of a full one */
    int64_t stated;        /* the demand that the target knows of, unless a packet was lost */
    int64_t posted;        /* by the sends before `counted_work` */
    int64_t first_sends;   /* the part of `posted` that has left */
    uint32_t counted_work; /* a send's number */
    mrc_time starved_at;   /* when it ran out, or last asked; 0 while it is not waiting */
    bool is_request_out;
    uint8_t reminders; /* sent during this wait, up to the last of REMINDER_RTTS */
    uint8_t retries;
};

struct plane_health {
    mrc_time worked_at;   /* when the latest packet that got through had left */
    uint8_t losses_since; /* of packets that left later */
};

struct initiator {
    struct qp *qp;
    struct flight flight;
    uint32_t next_work;     /* the send that holds flight.next_psn */
    uint32_t unacked_bytes; /* sent since the last packet that should draw an ACK */
    enum mrc_wait waits_for;
    mrc_time waits_since;

    struct table_entry pdc; /* its key is our ID, or 0 while no PDC is open */
    uint16_t peer_pdcid;    /* 0 until the target has named it; until then packets carry SYN */
    uint8_t closes_sent;    /* 0 unless the PDC is closing */
    psn_t start_psn;
    uint32_t wire_offset; /* from the flight's PSNs to those on the wire, where a close takes one */

    mrc_time active_at;                   /* the latest send or ACK */
    mrc_time heard_at;                    /* the latest reply, or when we began to wait for one */
    mrc_time delivered_at;                /* the latest ACK of new bytes */
    mrc_time worked_at;                   /* the latest of the planes' */
    mrc_time peak_delays[2], peak_period; /* in this period of several round trips, and the last */
    mrc_time backed_off_at;
    uint8_t timeouts; /* since the latest reply */

    struct sent_probe *probes; /* the latest ones, by token; NULL until the first */
    uint16_t probe_token;
    uint8_t unanswered_probes;
    uint8_t syn_replies; /* answers to probes, while no write has had one */
    bool is_searching;   /* no path is known to work */
    mrc_time next_probe_at, next_recheck_at;
    uint8_t recheck_plane;

    struct sender_credit credit;
    struct congestion congestion;
    struct pacer_member pacing;
    struct paths paths;
    struct plane_health planes[MRC_MAX_PLANES];
};

/* In initiator.c. */
void initiator_start(struct qp *qp, mrc_time now);
void initiator_stop(struct qp *qp, mrc_time now);
void initiator_release(struct qp *qp);
enum send_outcome initiator_poll_send(struct qp *qp, uint16_t room, mrc_time now);
/* The caller gives the control packet's kind, token and payload. */
void initiator_send_control(struct initiator *initiator, struct uet_headers control,
                            const struct path *path, mrc_time now);
/* Sends a close, or gives up waiting for its ACK. */
void initiator_close(struct initiator *initiator, mrc_time now);
void initiator_drop_pdc(struct initiator *initiator);

/* In acks.c: an ACK, a NACK or a credit. */
enum mrc_discard initiator_handle_reply(struct nic *nic, const struct uet_arrival *arrival);

/* The transmission that a reply answers. */
struct cause {
    struct record *record; /* NULL for a probe, or a packet long forgotten */
    struct path *path;     /* NULL if it is not known */
    mrc_time sent_at;      /* 0 if it is not known */
};

/* The PSNs that a reply shows to be missing, unless they are acknowledged. */
struct missing {
    psn_t lowest, bitmap_base;
    bool is_all; /* the initiator knows of every packet that the target has */
};

/* In losses.c. */
void losses_find(struct initiator *initiator, struct cause cause, struct missing missing,
                 mrc_time now);
/* The packet has arrived, whole or trimmed. */
void losses_note_plane_works(struct initiator *initiator, const struct record *record);
void losses_note_delay(struct initiator *initiator, mrc_time delay, mrc_time now);
/* Queues a packet that vanished for retransmission. False if the QP ran out of retries. */
bool losses_declare(struct initiator *initiator, struct record *record, bool timed_out,
                    mrc_time now);
/* How much later than a packet another must leave before it may be taken to have overtaken it. */
mrc_time losses_reorder_window(const struct initiator *initiator);

/* In timers.c. */
void initiator_handle_timeout(struct qp *qp, mrc_time now);
/* Call after any event. It tells the pacer, and makes sure that the QP wakes when it must. */
void initiator_settle(struct initiator *initiator, mrc_time now);

/* In probes.c. The first two are for the timers `next_probe_at` and `next_recheck_at`. */
void probes_break_silence(struct initiator *initiator, mrc_time now);
void probes_recheck_bad_paths(struct initiator *initiator, mrc_time now);
/* Returns when the probe had left, or 0 if that is forgotten; and its path, or NULL. */
mrc_time probes_on_reply(struct initiator *initiator, uint16_t token, struct path **path,
                         mrc_time now);
/* The target has answered. `path` is the one that is known to have worked, or NULL. */
void probes_end_silence(struct initiator *initiator, struct path *path, mrc_time now);

/* In credit.c. Each does nothing unless credit is used. */
void credit_start(struct initiator *initiator);
/* False if the next packet must wait for a grant. */
bool credit_allows(struct initiator *initiator, mrc_time now);
/* Call once the packet is in the flight. Returns the demand for it to carry. */
uint32_t credit_spend(struct initiator *initiator, const struct record *record);
void credit_on_grant(struct initiator *initiator, uint32_t units);
/* The way to the target is overloaded, so credit that it did not time must not be used. */
void credit_forfeit(struct initiator *initiator);
/* `path` may be NULL. */
void credit_request(struct initiator *initiator, const struct path *path, mrc_time now);
mrc_time credit_request_due(const struct initiator *initiator);

static inline struct initiator *initiator_of(const struct qp *qp)
{
    return qp->requester_state;
}

static inline mrc_time initiator_base_rtt(const struct initiator *initiator)
{
    return initiator->qp->base_rtt_ps;
}

static inline struct path *initiator_path_of(const struct initiator *initiator,
                                             const struct record *record)
{
    return &initiator->paths.all[record->path];
}

static inline uint32_t initiator_wire_psn(const struct initiator *initiator, psn_t psn)
{
    return (uint32_t)psn + initiator->wire_offset;
}

/* True if credit is used, and what is left would not pay for a full packet. */
static inline bool credit_is_short(const struct initiator *initiator)
{
    const struct sender_credit *credit = &initiator->credit;
    return credit->is_used && credit->spent + credit->packet_cost > credit->granted;
}

static inline bool initiator_awaits_reply(const struct initiator *initiator)
{
    return !flight_is_empty(&initiator->flight) || initiator->credit.is_request_out;
}

/* `lost_sent_at` is when a packet that was lost or trimmed had left; 0 for any other event. */
static inline bool initiator_needs_pacing(const struct initiator *initiator, mrc_time lost_sent_at)
{
    return pacing_is_needed(&initiator->pacing, &initiator->congestion, &initiator->flight,
                            initiator->delivered_at < lost_sent_at);
}
