/* A connection of a schedule: two QPs that carry its transfers one way, as RDMA writes. The writes
 * follow each other in one endless pattern of generated data, which the receiving NIC checks. */
#pragma once

#include "base/ring.h"
#include "base/series.h"
#include "connections/dispatcher.h"
#include "schedule/network.h"

/* What the connections of one rank have in common. The thread that runs its NIC writes to it. */
struct station {
    uint32_t rank, host;
    struct mrc_transfer_counts closed; /* of the QPs that it has closed */
    struct series series[3];           /* by mrc_qp_series, for its shared QPs together */
};

struct end {
    struct table_entry entry; /* its QP number */
    struct connection *connection;
    struct station *station;
    /* Set by the NIC, for as long as the end is open. */
    struct qp *qp;
    struct region *region;
};

enum connection_use {
    USE_LANE,    /* by all transfers of one lane */
    USE_ALONE,   /* by one transfer at a time */
    USE_RESERVED /* by whoever asked for it */
};

struct connection {
    struct table_entry entry; /* under USE_LANE, in its sender's `lanes` */
    struct packet_network *network;
    struct connection *previous, *next;
    struct stripes *stripes; /* if it leads such a group */
    struct end sender, receiver;
    struct ring writes;     /* those in flight, numbered as the QP numbers them */
    uint32_t posted_writes; /* that the NIC has been given; it counts `posted_bytes` too */
    uint64_t posted_bytes, acknowledged_bytes;
    enum connection_use use;
    uint32_t traffic_class;
    uint32_t index; /* among the QPs of its two ranks; see qpn_of_pair */
    mrc_time closes_at;
    /* Its first resend after the latest doorbell that had one; or 0. A notice brings this, since
     * the QP's own counters may be ahead of the runner by any part of a window. */
    mrc_time resent_at;
};

/* A reserved connection opens at once, and any other when a doorbell would reach its NICs. */
void connection_open(struct connection *connection, struct station *src, struct station *dst);
void connection_send(struct connection *connection, const struct transfer *transfer);
void connection_handle_notice(struct end *end, const struct mrc_notice *notice);
void connection_count(const struct connection *connection, struct mrc_transfer_counts *counts);
/* Removes its QPs when a doorbell would reach its NICs, which is at `closes_at`. */
void connection_close_later(struct connection *connection);
/* Removes its QPs at the engine's time. No call for their NICs may be pending. */
void connection_close_now(struct connection *connection);
void connection_free(struct connection *connection);
