/* The engine as Python sees it. cffi reads this file, so it holds plain declarations only.
 * Python checks every argument first; calls take effect at the engine's current time. */
#pragma once

#include "mrc_congestion.h"
#include "mrc_work.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef int64_t mrc_time; /* fabric picoseconds */

enum { MRC_MAX_PLANES = 16, MRC_CLASSES = 4, MRC_MAX_MPR = 32, MRC_MAX_ACTIVE_EVS = 256 };
enum { MRC_MAX_PATH_SWITCHES = 11, MRC_MAX_USIDS = 12 };
enum { MRC_MAX_FRAME = 4480, MRC_SMALL_FRAME = 270, MRC_SERIES_BINS = 1024 };

struct engine;
struct graph;
struct qp;
struct cq;
struct srq;
struct region;
struct capture;
struct mrc_path_policy;
struct uet_headers;

/* ---- Building a fabric --------------------------------------------------------------------- */

enum mrc_routing {
    MRC_ROUTING_USID_SRH,
    MRC_ROUTING_USID,
    MRC_ROUTING_SRH,
    MRC_ROUTING_ECMP,
    MRC_ROUTING_STRUCTURED_EV,
    MRC_ROUTING_ADAPTIVE,
    MRC_ROUTING_FLOWLET
};

/* RC is RoCEv2's reliable connection, which the baselines use, and UD its unreliable datagram.
 * UET is Ultra Ethernet's transport. */
enum mrc_transport {
    MRC_TRANSPORT_MRC,
    MRC_TRANSPORT_RC,
    MRC_TRANSPORT_UD,
    MRC_TRANSPORT_UET,
    MRC_TRANSPORTS
};

struct mrc_dscp_config {
    uint8_t no_trim, trimmable, trimmable_retx; /* each plus the traffic class */
    uint8_t trimmed, trimmed_lasthop, control;
};

struct mrc_queue_config {
    uint32_t control_bytes, trimmed_bytes, data_bytes, retx_bytes, probe_bytes;
    uint32_t trim_bytes, adaptive_step_bytes;
    uint32_t ecn_min_bytes, ecn_max_bytes;
    double ecn_max_probability;
    bool last_hop_ecn;
    uint32_t set_aside_bytes; /* of a shared buffer, for this port alone */
};

/* See port/shared_buffer.h. */
struct mrc_switch_config {
    uint32_t buffer_bytes; /* 0 if there is no shared buffer */
    double alpha;
    bool fixed_limits; /* data obeys its fixed limits as well */
};

struct mrc_class_config {
    uint32_t weight;
    bool strict;
};

enum mrc_recovery { MRC_RECOVERY_GO_BACK_N, MRC_RECOVERY_SELECTIVE };

enum mrc_flow_control { MRC_FLOW_NONE, MRC_FLOW_PFC, MRC_FLOW_CREDITS };

/* For each ingress port and traffic class. */
struct mrc_flow_config {
    enum mrc_flow_control control;
    uint32_t buffer_bytes, xoff_bytes, xon_bytes;
};

/* The ports at both ends of each long cable of this latency and rate have their own limits. */
struct mrc_long_cable {
    mrc_time latency_ps;
    uint64_t rate_bps;
    mrc_time base_rtt_ps; /* R, and what this cable adds */
    struct mrc_queue_config queue;
    struct mrc_flow_config flow;
};

/* The settings that follow a QP's round trip, as they are for one round trip. See nic/distance.h.
 */
struct mrc_timing {
    mrc_time base_rtt_ps, target_qdelay_ps, qa_threshold_ps, reorder_window_ps, first_timeout_ps;
    mrc_time cnp_interval_ps, period_ps;
    int64_t round_bytes;
    uint32_t timeout;
};

/* All zero if the fabric has no long cable. */
struct mrc_distance_config {
    struct mrc_timing nearest, farthest; /* with no long cable, and over the longest path */
    const struct mrc_long_cable *cables; /* by latency, then rate. The engine copies them */
    uint32_t cable_count;
};

/* Series begin at `origin_ps`, with samples `interval_ps` wide. */
struct mrc_sampling {
    mrc_time origin_ps, interval_ps;
    bool is_off; /* then every series is empty */
};

struct mrc_config {
    uint32_t planes, hosts;
    const struct graph *graph; /* the engine's own */
    uint64_t seed;
    uint32_t threads;
    uint64_t link_rate_bps, drain_rate_bps;
    mrc_time nic_latency_ps, window_ps;
    mrc_time base_rtt_ps; /* R, without long cables. A QP's timers use its own `base_rtt_ps` */
    struct mrc_distance_config distance;
    struct mrc_sampling sampling;
    enum mrc_routing routing;
    mrc_time flowlet_gap_ps;
    bool evs_name_planes; /* switches may read the port that a packet left its NIC by from its EV */
    bool trimming, decapsulate, service_time;
    uint16_t udp_port, control_p_key;
    bool ignore_icrc;
    struct mrc_dscp_config dscp;
    struct mrc_queue_config queue;
    struct mrc_switch_config switches;
    mrc_time message_gap_ps;  /* a NIC begins its messages at least this far apart */
    bool slow_hosts_penalise; /* a host that a fault has slowed acts as with `window_penalty` */
    uint32_t class_count;
    struct mrc_class_config classes[MRC_CLASSES];
    const struct mrc_path_policy *path_policy;
    bool compact_frames; /* see base/compact.h. Not with `decapsulate`, nor trims above
                            MRC_SMALL_FRAME */

    /* Of schedules' QPs. A NIC runs it from the start, and another once it has a QP of that. */
    enum mrc_transport transport;
    /* For RC and UD QPs, on any fabric. */
    struct mrc_dcqcn_config dcqcn;
    mrc_time first_timeout_ps;
    enum mrc_recovery rc_recovery;
    double rc_reorder_rtts; /* see transport/rc/scoreboard.h */
    bool moves_plain_qps; /* they look for a working path themselves, and do not wait for routes */
    bool rc_has_window;   /* no link holds a sender back, so RC's controller limits its flight */
    /* The rest is for the baselines alone. */
    struct mrc_flow_config flow;
    bool stripes; /* see connections/stripes.h */
};

/* Hosts come first, so that a host's index is also its node's. */
struct mrc_node_plan {
    uint8_t role, plane;
    uint16_t usid; /* a switch's first */
    uint32_t index;
    uint32_t station; /* the last four bytes of its MAC address */
};

/* Cable c makes link 2c, from its first node to its second, and link 2c + 1 back. A host is always
 * the first node, and a switch's first ports lead to hosts. A NIC's port may have no cable. */
struct mrc_cable_plan {
    uint32_t nodes[2];
    uint16_t ports[2];
    uint16_t usids[2]; /* that lead over this cable to each node */
    uint64_t rate_bps;
    mrc_time latency_ps;
};

struct mrc_graph_plan {
    const struct mrc_node_plan *nodes;
    const struct mrc_cable_plan *cables;
    const bool *is_external; /* for each host: it has ports, but no NIC of ours */
    uint32_t node_count, cable_count, hosts, planes;
    uint32_t copies;           /* `planes` if all planes are alike, and else 1 */
    uint32_t longest_path;     /* in switches */
    mrc_time short_latency_ps; /* a cable with more is long; 0 if none is */
    uint32_t usid_block, usids_per_switch;
    uint64_t host_prefix;        /* the upper half of every host's address; 0 under IPv4 */
    uint64_t first_host_address; /* its lower half */
    bool is_mirrored;            /* the choices that lead along a path also lead back along it */
    bool pairs_ports_evenly;     /* see route.c */
    bool planes_are_joined;      /* a path may end at another port than it began at */
};

struct engine *mrc_engine_create(const struct mrc_config *config,
                                 const struct mrc_graph_plan *plan);
/* Moves from the memory wire to veth: a socket per node, and the sender's ifindex per link. */
void mrc_engine_use_veth(struct engine *engine, const int *sockets, const int *ifindexes);
/* Ends its threads and frees its frames. After this only counters may be read. */
void mrc_engine_stop(struct engine *engine);
void mrc_engine_destroy(struct engine *engine);

const struct mrc_congestion *mrc_congestion_builtin(const char *name);
const struct mrc_path_policy *mrc_policy_builtin(const char *name);
bool mrc_policy_fits(const struct mrc_path_policy *policy);

/* ---- Running it ---------------------------------------------------------------------------- */

enum mrc_stop {
    MRC_STOP_DUE,    /* at `until`, or at a notice */
    MRC_STOP_IDLE,   /* `until` is INT64_MAX and nothing is left to do */
    MRC_STOP_BUDGET, /* the wall time is spent, or a capture is ready to be taken */
    MRC_STOP_FAILED  /* see mrc_engine_errno and mrc_engine_out_of_memory */
};

enum mrc_notice_kind {
    MRC_NOTICE_COMPLETION, /* Python gets only those of awaited requests */
    MRC_NOTICE_CQ,     /* an armed CQ has a completion. value: its number; count: 1 if too many */
    MRC_NOTICE_FAILED, /* status; event; value: an mrc_cause. Its work's completions follow. */
    MRC_NOTICE_EVENT,  /* event, of a QP that had failed before */
    MRC_NOTICE_STATE,  /* event, which is no failure */
    MRC_NOTICE_SRQ_LIMIT, /* value: the number of an SRQ that has fallen below its limit */
    MRC_NOTICE_PATH,      /* value: the EV; plane; status: an mrc_ev_state; count: its losses */
    MRC_NOTICE_PROBE,     /* value: the probe's identifier; plane: where the reply arrived */
    MRC_NOTICE_SCHEDULE,  /* a graph has ended. value: its schedule; count: 1 for a deadlock */
    MRC_NOTICE_BAD_MPR,   /* the peer agreed on dynamic MPR, and sent zero */
    MRC_NOTICE_PLUGIN,    /* value: an mrc_plugin_fault */
    MRC_NOTICE_POSTED,    /* see mrc_qp_report_next_send */
    /* These never reach Python. */
    MRC_NOTICE_PLACED,    /* a whole write has arrived; only if the QP has `reports_writes` */
    MRC_NOTICE_DRAINED,   /* work has ended with no completion: an unsignalled send, a datagram */
    MRC_NOTICE_RESENT,    /* a packet was sent again; only if the QP has `reports_next_resend` */
    MRC_NOTICE_PEER_PORT, /* peer; plane; value: 1 if the peer reports that port up */
    MRC_NOTICE_DEADLOCK,  /* of a switch, whose watchdog has emptied a queue. value: the port */
    MRC_NOTICE_TURN       /* value: the number of a program that is due a turn */
};

/* What a user's congestion controller or path policy set or returned out of range. */
enum mrc_plugin_fault {
    MRC_PLUGIN_WINDOW,
    MRC_PLUGIN_RATE,
    MRC_PLUGIN_TIMER,
    MRC_PLUGIN_PATH,
    MRC_PLUGIN_PLANE
};

/* News from a NIC, which reaches its host one nic_latency after it happened. */
struct mrc_notice {
    mrc_time time;
    uint32_t host, qpn, peer, value, count;
    uint32_t order;
    uint32_t epoch; /* its QP's, if that has CQs; else 0 */
    uint8_t kind, status, event, plane;
    struct mrc_completion completion;
};

enum mrc_stop mrc_engine_run(struct engine *engine, mrc_time until, int64_t budget_wall_ns);
mrc_time mrc_engine_now(const struct engine *engine);
mrc_time mrc_engine_next_due(const struct engine *engine);
int mrc_engine_errno(const struct engine *engine);
/* Any call that changes the engine may run out of memory, and then returns NULL or false if it has
 * a result. From then on the engine can only be read, stopped and destroyed. */
bool mrc_engine_out_of_memory(const struct engine *engine);
uint32_t mrc_engine_take_notices(struct engine *engine, struct mrc_notice *out, uint32_t room);
/* True while a QP that has CQs has a send in its queue, or news on the way to its host, and
 * while a UD datagram may be on its way. */
bool mrc_engine_has_work(const struct engine *engine);
/* Takes in the frames that other programs have put on the veth wire. */
void mrc_engine_listen(struct engine *engine);

/* ---- Links --------------------------------------------------------------------------------- */

struct mrc_impairment {
    double loss, corruption;
    mrc_time extra_ps, jitter_ps;
    uint64_t rate_bps;
    uint64_t drain_bps; /* on a link to a host: how fast its memory takes data; 0 for no limit */
};

enum mrc_action {
    MRC_ACTION_DROP,
    MRC_ACTION_TRIM,
    MRC_ACTION_MARK,
    MRC_ACTION_DELAY,
    MRC_ACTION_DUPLICATE
};

/* Acts on chosen packets. The caller owns it, and keeps it alive while a link has it. */
struct mrc_rule {
    uint8_t opcodes[32];   /* a bit for each */
    int32_t qpn, psn, rtx; /* -1 for any */
    uint64_t skip, count;
    enum mrc_action action;
    mrc_time delay_ps;
    uint64_t seen, hits;
};

void mrc_link_impair(struct engine *engine, uint32_t link, const struct mrc_impairment *impairment);
void mrc_link_set_rules(struct engine *engine, uint32_t link, struct mrc_rule *const *rules,
                        uint32_t count);
bool mrc_link_inject(struct engine *engine, uint32_t link, const uint8_t *bytes, uint32_t length);

/* ---- Routes -------------------------------------------------------------------------------- */

/* Writes the cables of an EV's path, at most MRC_MAX_USIDS, and returns how many. */
uint32_t mrc_route_cables(const struct engine *engine, uint32_t host, uint32_t plane, uint32_t peer,
                          uint32_t ev, uint32_t *out);
/* The links of all shortest paths from one port of `host`, hop by hop. Returns how many there are,
 * and writes at most `room`. */
uint32_t mrc_route_every_link(struct engine *engine, uint32_t host, uint32_t plane, uint32_t peer,
                              uint32_t *out, uint32_t room);
/* Writes the links that ECMP now chooses for a UDP source port, at most MRC_MAX_USIDS, and returns
 * how many. */
uint32_t mrc_route_hashed_links(struct engine *engine, uint32_t host, uint32_t plane, uint32_t peer,
                                uint16_t source_port, uint32_t *out);
/* The base round trip of a QP between each two hosts. */
void mrc_route_base_rtts(const struct engine *engine, const int64_t *hosts, const int64_t *peers,
                         uint32_t count, mrc_time *out);
uint32_t mrc_route_ev(const struct engine *engine, uint32_t plane, uint32_t variant);
/* The EV that leads back along the path of `ev`, which `peer` sent and which came in at `plane`. */
uint32_t mrc_route_reply_ev(const struct engine *engine, uint32_t host, uint32_t plane,
                            uint32_t peer, uint32_t ev);

/* ---- Lost carrier, and the events that follow ---------------------------------------------- */

struct flap;

/* Adds a cut to each link or, with a `step` of -1, takes one away. A link that has a cut loses
 * every frame, and neither end of its cable has carrier. */
void mrc_links_cut(struct engine *engine, const uint32_t *links, uint32_t count, int32_t step);

/* The engine runs a flap with no more calls. The links are cut for `down_ps` of each period. No
 * outage begins at `until_ps` or later. */
struct mrc_flap_plan {
    mrc_time start_ps, until_ps, period_ps, down_ps;
    uint32_t label; /* for its events */
};

struct flap *mrc_flap_start(struct engine *engine, const struct mrc_flap_plan *plan,
                            const uint32_t *links, uint32_t count);
bool mrc_flap_is_down(const struct flap *flap);
/* Ends its outage, if it is in one, and frees it. */
void mrc_flap_stop(struct engine *engine, struct flap *flap);

/* From now on, switches' routes drop a cable this long after it goes down. They take it back once
 * it has been up for as long, so a flapping cable stays out. */
void mrc_routes_follow_carrier(struct engine *engine, mrc_time delay_ps);
/* When a flap or a route next changes. mrc_engine_next_due leaves these out. */
mrc_time mrc_faults_next_due(const struct engine *engine);

enum { MRC_KEPT_EVENTS = 100000 };

enum mrc_logged {
    MRC_LOGGED_FLAP,      /* subject: its label */
    MRC_LOGGED_PORT,      /* subject: the host */
    MRC_LOGGED_PEER_PORT, /* subject: the host that hears of its peer's port */
    MRC_LOGGED_ROUTE,     /* subject: the cable */
    MRC_LOGGED_DEADLOCK   /* subject: the cable */
};

struct mrc_logged_event {
    mrc_time time_ps;
    uint32_t subject, peer;
    uint16_t kind; /* an mrc_logged */
    uint16_t plane;
    uint32_t is_down;
};

/* All that were ever logged. The engine keeps the latest MRC_KEPT_EVENTS, until they are taken. */
uint64_t mrc_events_count(const struct engine *engine);
/* Takes all that are kept, and returns how many that is. */
uint32_t mrc_events_take(struct engine *engine, struct mrc_logged_event *out);

/* ---- Captures ------------------------------------------------------------------------------ */

/* Gathers pcapng packet blocks; links[i] becomes interface i. */
struct capture *mrc_capture_open(struct engine *engine, const uint32_t *links, uint32_t count,
                                 uint32_t snaplen);
/* What was gathered since the last call. Valid until the engine next runs. */
const uint8_t *mrc_capture_take(struct capture *capture, size_t *length, uint64_t *frames);
void mrc_capture_close(struct engine *engine, struct capture *capture);

/* ---- Memory -------------------------------------------------------------------------------- */

enum mrc_backing {
    MRC_BACKING_BUFFER,
    MRC_BACKING_PROCESS, /* the memory of another process */
    MRC_BACKING_PATTERN  /* reads generate seeded data, and writes are checked against it */
};

struct mrc_process {
    int32_t pid;
    mrc_time written_ps; /* when the NIC last placed bytes in it */
};

struct mrc_region_plan {
    uint32_t key, pd;
    uint64_t address, length;
    uint8_t access; /* bits of mrc_access */
    enum mrc_backing backing;
    uint8_t *buffer;
    uint64_t seed;
    struct mrc_process *process; /* the caller keeps it alive */
    uint64_t process_pointer;    /* where the region begins in that process */
};

struct mrc_region_check {
    uint64_t covered_bytes, wrong_bytes, repeated_bytes;
};

struct region *mrc_region_register(struct engine *engine, uint32_t host,
                                   const struct mrc_region_plan *plan);
struct mrc_region_check mrc_region_check(const struct region *region);
void mrc_region_deregister(struct engine *engine, uint32_t host, struct region *region);

/* ---- Queue pairs --------------------------------------------------------------------------- */

enum mrc_qp_state { MRC_QP_RESET, MRC_QP_INIT, MRC_QP_RTR, MRC_QP_RTS, MRC_QP_ERROR };

enum mrc_event {
    MRC_EVENT_NONE,
    MRC_EVENT_QP_REQ_ERR,
    MRC_EVENT_QP_ACCESS_ERR,
    MRC_EVENT_QP_FATAL,
    MRC_EVENT_COMM_EST,           /* the first request has reached an RC QP that is in RTR */
    MRC_EVENT_QP_LAST_WQE_REACHED /* a QP in ERROR will take no more receives from its SRQ */
};

enum mrc_ev_state { MRC_EV_GOOD, MRC_EV_SKIP, MRC_EV_ASSUMED_BAD, MRC_EV_DENIED };

struct mrc_ev {
    uint32_t ev;
    uint8_t plane;
};

/* Which half of a reply's `entropy` holds the request's UDP source port. */
enum mrc_ev_echo { MRC_ECHO_PORT_HIGH, MRC_ECHO_PORT_LOW };

struct mrc_qp_attr {
    uint32_t pd, traffic_class;
    uint8_t refused_access; /* bits of mrc_access, which its peer may not use in any region */
    /* Read on entering RTR. */
    uint32_t peer, dest_qpn, rq_psn, mtu, mpr_dest, max_wimm_dest, sack_threshold_bytes;
    bool dynamic_mpr, trim_nack, service_time, window_penalty;
    bool reports_writes;
    uint16_t p_key;
    enum mrc_ev_echo ev_echo;
    /* Read on entering RTS. */
    uint32_t sq_psn, mpr, max_wimm, timeout, retry_linear, retry_exponential;
    mrc_time reorder_window_ps;
    bool timestamps, peer_service_time, trims_are_reported;
    uint32_t ev_active, ev_backups, ev_min_active;
    const struct mrc_ev *evs; /* NULL: the NIC draws them from the paths to the peer */
    uint32_t ev_count;
    const struct mrc_congestion *congestion;
    struct mrc_nscc_config cc;
    /* RC alone. Its `timeout` counts in 4.096 us. */
    uint8_t retry_cnt, rnr_retry, min_rnr_timer;
    uint8_t max_rd_atomic, max_dest_rd_atomic; /* at most MRC_MAX_RD_ATOMIC; 0 counts as 1 */
    uint32_t qkey;                             /* UD alone */
};

struct mrc_send_totals {
    uint64_t sends, bytes; /* the bytes are of those that succeeded */
    mrc_time first_posted_ps, last_completed_ps;
    enum mrc_status status;              /* of the first that failed */
    mrc_time p50_ps, p99_ps, longest_ps; /* from a post to its completion */
};

struct mrc_path_info {
    uint32_t ev, plane, losses;
    enum mrc_ev_state state;
    bool active;
    uint64_t packets;
    mrc_time rtt_ps;
};

/* `number` is for notices and events. NULL if memory has run out. */
struct cq *mrc_cq_create(uint32_t number, uint32_t size);
void mrc_cq_destroy(struct cq *cq);
/* Asks for one MRC_NOTICE_CQ, at its next completion. */
void mrc_cq_arm(struct cq *cq);
uint32_t mrc_cq_count(const struct cq *cq);
uint32_t mrc_cq_poll(struct cq *cq, struct mrc_completion *out, uint32_t room);

/* The caller keeps the CQs alive for as long as the engine may run with this QP. */
struct qp *mrc_qp_create(struct engine *engine, uint32_t host, uint32_t qpn,
                         enum mrc_transport transport, struct cq *send_cq, struct cq *recv_cq);
/* RESET drops the QP's work, and those of its notices that have not yet reached the host. */
void mrc_qp_modify(struct engine *engine, struct qp *qp, enum mrc_qp_state state,
                   const struct mrc_qp_attr *attr);
/* Enters ERROR as a QP does whose peer no longer answers. */
void mrc_qp_lose_peer(struct engine *engine, struct qp *qp, enum mrc_cause cause);
void mrc_qp_destroy(struct engine *engine, struct qp *qp);
void mrc_qp_post(struct engine *engine, struct qp *qp, const struct mrc_work *requests,
                 uint32_t count);
enum { MRC_ENDLESS_RECEIVES = 0x7FFFFFFF }; /* a count that is never used up, nor flushed */
/* The same as posting `count` receives that are alike. */
void mrc_qp_post_receives(struct engine *engine, struct qp *qp, uint64_t wr_id, uint32_t count);
uint32_t mrc_qp_queued_sends(const struct qp *qp);
/* From now on the QP sums up its sends, for mrc_qp_send_totals. */
void mrc_qp_log_sends(struct engine *engine, struct qp *qp);
/* Of the requests that move data one way: the READs of `reader`, and all but the READs of `sender`.
 * Either may be NULL. */
struct mrc_send_totals mrc_qp_send_totals(const struct qp *sender, const struct qp *reader);
void mrc_qp_offer_mpr(struct qp *qp, uint32_t mpr);
uint32_t mrc_qp_path_count(const struct qp *qp);
struct mrc_path_info mrc_qp_path(const struct qp *qp, uint32_t index);
/* `state` is MRC_EV_GOOD or MRC_EV_DENIED. A path over a denied cable stays denied. */
void mrc_qp_set_path(struct engine *engine, struct qp *qp, uint32_t index, enum mrc_ev_state state);

/* ---- Shared receive queues ----------------------------------------------------------------- */

/* `number` is not 0, and is new on this host. */
struct srq *mrc_srq_create(struct engine *engine, uint32_t host, uint32_t number, uint32_t pd);
/* No QP uses it any more. */
void mrc_srq_destroy(struct engine *engine, uint32_t host, struct srq *srq);
void mrc_srq_post(struct engine *engine, struct srq *srq, const struct mrc_work *request);
/* Asks for one MRC_NOTICE_SRQ_LIMIT, when a message leaves fewer than `limit` receives. */
void mrc_srq_arm(struct srq *srq, uint32_t limit);
uint32_t mrc_srq_queued(const struct srq *srq);
/* For a QP in RESET. NULL takes that back. */
void mrc_qp_use_srq(struct qp *qp, struct srq *srq);

/* ---- The controller ------------------------------------------------------------------------ */

struct mrc_source_route {
    uint32_t count;
    uint16_t usids[MRC_MAX_USIDS];
};

struct mrc_probe {
    uint32_t peer, ev, plane, traffic_class;
    uint16_t id;
    struct mrc_source_route via; /* unless empty, it goes this way whatever its EV */
};

void mrc_host_probe(struct engine *engine, uint32_t host, const struct mrc_probe *probe);

/* What has come back of a probe train. */
struct mrc_arrivals {
    mrc_time first_ps, last_ps;
    uint32_t count;
    uint32_t decapsulated_bytes; /* a probe's length if the last switch removed its outer header */
};

/* `count` probes that a host sends to itself over `via`, back to back and in the control queue. */
struct mrc_train {
    uint32_t host, plane, count;
    struct mrc_source_route via;
    mrc_time deadline_ps;
    /* mrc_trains_send fills in these. If the port cannot take the train, it sets `count` to 0. */
    uint32_t id, frame_bytes;
    struct mrc_arrivals arrivals;
};

void mrc_trains_send(struct engine *engine, struct mrc_train *trains, size_t count);
/* Updates `arrivals`. Read a train until all its probes are back, or its deadline has passed. */
void mrc_trains_read(struct engine *engine, struct mrc_train *trains, size_t count);

/* A link's counters, which wrap around. Bytes include each frame's preamble, FCS and gap. */
struct mrc_link_traffic {
    uint32_t bytes, control_bytes, control_dropped;
};

void mrc_links_read_traffic(const struct engine *engine, const int64_t *links, size_t count,
                            struct mrc_link_traffic *out);

/* Denies the paths over some cables: a bit for each, the lowest first, or NULL for none. The caller
 * owns `cables`, and keeps it alive and unchanged until its next call. */
void mrc_host_deny(struct engine *engine, uint32_t host, const uint8_t *cables);
void mrc_host_enable_port(struct engine *engine, uint32_t host, uint32_t plane, bool enabled);

/* ---- Counters ------------------------------------------------------------------------------ */

struct mrc_link_stats {
    uint64_t frames, bytes, trimmed, ecn_marked, dropped, fault_dropped, corrupted, wire_lost;
    uint64_t foreign, pause_frames, queue_bytes, max_queue_bytes, max_ingress_bytes;
};

struct mrc_node_stats {
    uint64_t bad_icrc, discarded;
    uint64_t refused; /* packets that a NIC had no buffer for */
};

/* Why a node would not take a frame. Full queues and faults are counted by links instead. */
enum mrc_discard {
    MRC_DISCARD_NONE,
    MRC_DISCARD_NO_ROUTE, /* by a switch */
    MRC_DISCARD_NOT_ECT,  /* by any node that removes a marked outer header; the rest are a NIC's */
    MRC_DISCARD_PORT_DISABLED,
    MRC_DISCARD_MALFORMED,
    MRC_DISCARD_ICRC,
    MRC_DISCARD_UDP_PORT,
    MRC_DISCARD_SEGMENTS_LEFT,
    MRC_DISCARD_OUTER_ADDRESS,
    MRC_DISCARD_DESTINATION,
    MRC_DISCARD_SOURCE, /* the address is no host's, or not that of the QP's peer */
    MRC_DISCARD_UNKNOWN_QP,
    MRC_DISCARD_QP_STATE,
    MRC_DISCARD_P_KEY,
    MRC_DISCARD_TRIMMED,     /* its DSCP says so, and nothing answers such a packet */
    MRC_DISCARD_OPCODE,      /* the QP that it names takes no such packet */
    MRC_DISCARD_PSN_WINDOW,  /* a request beyond the responder's window */
    MRC_DISCARD_WRONG_REPLY, /* it acknowledges what was never sent, or has an unknown code */
    MRC_DISCARD_Q_KEY,       /* a datagram's is not its QP's */
    MRC_DISCARD_NO_RECEIVE,  /* a datagram found none posted */
    MRC_DISCARD_REASONS
};

/* The frames that one node has discarded for one reason. */
struct mrc_discards {
    uint64_t count;
    uint8_t *latest; /* the frame; valid until the engine next runs */
    uint32_t latest_length;
};

/* Why an MRC requester that has a packet to send cannot send it yet. */
enum mrc_wait {
    MRC_WAIT_PORT,       /* for its turn at the NIC's ports */
    MRC_WAIT_CONGESTION, /* for the congestion window or the pacer */
    MRC_WAIT_PSN_WINDOW,
    MRC_WAIT_IMMEDIATES, /* max_wimm writes with immediate are in flight */
    MRC_WAIT_RECEIVER,   /* the responder's penalty has cut the congestion window */
    MRC_WAITS
};

struct mrc_qp_stats {
    uint64_t packets, retransmits, fast_retransmits, timeouts, probes;
    uint64_t sacks, nacks, trim_nacks, ecn_marks, paths_retired, paths_revived;
    uint64_t bytes_acked;
    uint64_t packets_received, bytes_received, out_of_order, duplicates, trimmed_received;
    uint64_t sacks_sent, nacks_sent;
    uint64_t plane_bytes[MRC_MAX_PLANES];
    mrc_time waited_ps[MRC_WAITS];
    int64_t cwnd_bytes, inflight_bytes;
    mrc_time rtt_ps;
    uint32_t mpr;
};

enum mrc_link_series { MRC_SERIES_LINK_BYTES, MRC_SERIES_QUEUE_BYTES };
enum mrc_qp_series { MRC_SERIES_RECEIVED_BYTES, MRC_SERIES_CWND_BYTES, MRC_SERIES_RTT_PS };

void mrc_link_stats(const struct engine *engine, struct mrc_link_stats *out, uint32_t first,
                    uint32_t count);
/* Summed over all nodes. */
struct mrc_node_stats mrc_node_stats(const struct engine *engine);
/* An array by mrc_discard, or NULL if the node has discarded nothing. */
const struct mrc_discards *mrc_node_discards(const struct engine *engine, uint32_t node);
void mrc_qp_stats(const struct qp *qp, struct mrc_qp_stats *out);
/* How far `inflight` is from what the per-packet records add up to. Zero, or we have a bug. */
int64_t mrc_qp_inflight_error(const struct qp *qp);
/* One word per link. */
void mrc_engine_digests(const struct engine *engine, uint64_t *out);

/* A series has at most MRC_SERIES_BINS samples: they widen as fabric time goes on. */
mrc_time mrc_series_interval(const struct engine *engine);
/* Empties every series, and begins them again from now. */
void mrc_series_restart(struct engine *engine, mrc_time interval_ps);

/* ---- The codec, which the tests call directly ---------------------------------------------- */

struct mrc_ip {
    bool is_v4; /* its addresses are then ::ffff:a.b.c.d */
    uint8_t dscp, ecn, next_header, hop_limit;
    uint16_t payload_length;
    uint32_t flow_label;
    uint8_t src[16], dst[16];
};

/* SETH, NETH and PETH name their QPs alike, and most headers may carry a timestamp. */
struct mrc_packet {
    struct {
        uint8_t dst[6], src[6];
    } eth;
    bool has_outer, has_srh, trimmed;
    bool cut_short; /* trimming took some of the headers that follow the BTH */
    struct mrc_ip outer, ip;
    struct {
        uint8_t segments_left, last_entry;
        const uint8_t *segments;
    } srh;
    struct {
        uint16_t sport, dport, length; /* a length of 0 is filled in */
    } udp;
    struct {
        uint8_t opcode, se, pad, becn, a, rtx, ts;
        uint16_t p_key;
        uint32_t dqp, psn;
    } bth;
    struct {
        uint16_t tx_timestamp;
        uint8_t tsr, ftype;
    } stamp;
    struct {
        uint16_t spdcid, dpdcid;
    } ids;
    struct {
        uint16_t rqmsn, msn;
    } meth;
    struct {
        uint64_t va;
        uint32_t r_key, dmalen;
    } reth;
    struct {
        uint32_t value;
    } immdt;
    struct {
        uint8_t syndrome;
        uint32_t msn;
    } aeth;
    struct {
        uint32_t q_key, src_qp;
    } deth;
    struct {
        uint64_t va, swap_add, compare;
        uint32_t r_key;
    } atomiceth;
    struct {
        uint64_t original;
    } atomicacketh;
    struct {
        uint8_t m, pr, cc_type, mpr;
        int16_t ack_psn_offset, sack_offset;
        uint16_t probe_id;
        uint32_t entropy, cack_psn;
        uint64_t sack_bitmap;
    } seth;
    struct {
        uint16_t ooo_count;
        uint8_t restore_cwnd, rcv_cwnd_pen;
        uint32_t rcvd_bytes;
    } cc_state;
    struct {
        uint8_t nack_reason, vendor_info;
        uint32_t entropy, nack_psn;
    } neth;
    struct {
        uint8_t vendor_info;
        uint16_t probe_id;
    } peth;
    struct {
        uint8_t op, vendor_info;
        uint32_t port_status_mask;
    } erth;
    struct {
        uint8_t op;
    } eeth;
    /* If set, these are emitted after UDP, in place of the BTH and all that follows it. */
    const struct uet_headers *uet;
    const uint8_t *payload; /* of a parsed UET packet: all between UDP and the CRC */
    uint32_t payload_length;
};

enum mrc_parse { MRC_PARSE_OK, MRC_PARSE_MALFORMED, MRC_PARSE_BAD_ICRC };

enum mrc_parse mrc_packet_parse(struct mrc_packet *packet, const uint8_t *frame, uint32_t length,
                                bool trimmed);
/* Writes the whole frame, with lengths, padding and iCRC filled in, and returns its length. */
uint32_t mrc_packet_build(const struct mrc_packet *packet, uint8_t *frame);

enum mrc_crc_method { MRC_CRC_TABLE, MRC_CRC_CPU };

/* zlib's crc32(), by the fastest method that this CPU has. */
uint32_t mrc_crc32(uint32_t crc, const uint8_t *data, size_t length);
uint32_t mrc_crc32_by(enum mrc_crc_method method, uint32_t crc, const uint8_t *data, size_t length);
/* CRC-32C, of a whole message. */
uint32_t mrc_crc32c_by(enum mrc_crc_method method, const uint8_t *data, size_t length);
/* Names the instructions behind MRC_CRC_CPU, or "table" on a CPU that has none. */
const char *mrc_crc32_instructions(void);
