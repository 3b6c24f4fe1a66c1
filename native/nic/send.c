/* From a route to a frame in a port's queue: the envelope of each routing mode (§9.3). */
#include "base/compact.h"
#include "nic/nic.h"

enum { HOP_LIMIT = 64, USIDS_PER_CONTAINER = 6 };
enum { MOST_SEGMENTS_WHEN_SMALL = 6 }; /* with more, a SACK does not fit a small frame */

/* In two whole words: a CPU stalls when it reads a word that was just written in parts. */
static ALWAYS_INLINE void fill_container(uint8_t container[SID_BYTES], uint32_t block,
                                         const uint16_t *usids, size_t count)
{
    uint64_t first = block, second = 0;
    for (size_t index = 0; index < 2; index++)
        first = first << 16 | (index < count ? usids[index] : 0);
    for (size_t index = 2; index < USIDS_PER_CONTAINER; index++)
        second = second << 16 | (index < count ? usids[index] : 0);
    put64(container, first);
    put64(container + 8, second);
}

/* §9.3.5: the list runs from the sender's own leaf to the destination NIC. */
static void encapsulate(const struct nic *nic, struct mrc_packet *packet, struct route route,
                        uint8_t segments[MRC_MAX_USIDS][SID_BYTES])
{
    const enum mrc_routing routing = nic->device.config->routing;
    const uint32_t block = nic_graph(nic)->plan.usid_block;
    struct trace trace;
    if (!route.via)
        route_trace(nic_graph(nic), nic->host, route, &trace);
    const struct mrc_source_route *via = route.via ? route.via : &trace.via;
    const uint32_t count = via->count;
    packet->has_outer = true;
    packet->has_srh = routing == MRC_ROUTING_USID_SRH || routing == MRC_ROUTING_SRH;
    packet->srh.segments = segments[0];
    if (routing == MRC_ROUTING_SRH && count) {
        /* RFC 8754: entry 0 is the last to be used. */
        for (unsigned hop = 0; hop < count; hop++)
            fill_container(segments[count - 1 - hop], block, &via->usids[hop], 1);
        packet->srh.segments_left = packet->srh.last_entry = (uint8_t)(count - 1);
        memcpy(packet->outer.dst, segments[count - 1], SID_BYTES);
    } else if (count <= USIDS_PER_CONTAINER) {
        fill_container(segments[0], block, via->usids, count);
        fill_container(packet->outer.dst, block, via->usids, count);
    } else { /* the SRH holds the rest of the path, and not a copy of it */
        fill_container(packet->outer.dst, block, via->usids, USIDS_PER_CONTAINER);
        fill_container(segments[0], block, via->usids + USIDS_PER_CONTAINER,
                       count - USIDS_PER_CONTAINER);
        packet->has_srh = true;
        packet->srh.segments_left = 1;
    }
}

/* Tables 7-7, 7-8 */
static uint8_t dscp_of(const struct mrc_config *config, const struct mrc_packet *packet,
                       unsigned queue, bool is_plain)
{
    if (queue < QUEUE_DATA)
        return config->dscp.control;
    const struct mrc_dscp_config *dscp = &config->dscp;
    uint8_t first = config->trimming && !is_plain ? dscp->trimmable : dscp->no_trim;
    /* §7.4.4: retransmissions have a DSCP of their own, unless it is set to that of other data. */
    if (packet->bth.rtx && dscp->trimmable_retx != dscp->trimmable)
        first = dscp->trimmable_retx;
    return (uint8_t)(first + queue - QUEUE_DATA);
}

static ALWAYS_INLINE void describe_ip(const struct nic *nic, struct mrc_ip *ip, struct route route,
                                      uint8_t dscp, unsigned queue)
{
    ip->dscp = dscp;
    ip->ecn = queue < QUEUE_DATA ? ECN_NONE : ECN_ECT0;
    ip->flow_label = route.ev & 0xFFFF;
    ip->hop_limit = HOP_LIMIT;
    address_of_host(nic_graph(nic), ip->src, nic->host);
    address_of_host(nic_graph(nic), ip->dst, route.peer);
}

struct draft nic_begin(struct nic *nic, struct mrc_packet *packet, struct route route,
                       unsigned queue)
{
    const struct mrc_config *config = nic->device.config;
    uint8_t segments[MRC_MAX_USIDS][SID_BYTES];
    mac_of_station(packet->eth.dst, nic->device.ports[route.plane].neighbour);
    mac_of_station(packet->eth.src, station_of_nic_port(nic->device.station, route.plane));
    const uint8_t dscp = dscp_of(config, packet, queue, route.is_plain);
    describe_ip(nic, &packet->ip, route, dscp, queue);
    packet->ip.is_v4 = hosts_use_ipv4(config->graph);
    packet->udp.sport = (uint16_t)(route.ev >> 16);
    packet->udp.dport = udp_port_for(config, !packet->uet);
    if ((!config->graph->switches_choose && !route.is_plain) || route.via) {
        describe_ip(nic, &packet->outer, route, dscp, queue);
        encapsulate(nic, packet, route, segments);
    }

    const bool is_small =
        !packet->payload_length && packet->srh.last_entry < MOST_SEGMENTS_WHEN_SMALL;
    struct frame *frame = frame_new(nic->device.frames, is_small ? FRAME_SMALL : FRAME_FULL);
    frame->queue = (uint8_t)queue;
    struct draft draft = {frame, packet_emit(packet, frame->bytes), route.plane, 0};
    packet->srh.segments = NULL;
    return draft;
}

uint32_t nic_finish(struct nic *nic, const struct mrc_packet *packet, struct draft draft,
                    mrc_time now)
{
    const uint32_t length = packet_seal(packet, draft.frame->bytes, draft.payload_at);
    CHECK(length <= frame_capacity(draft.frame->size) && draft.plane < nic->device.port_count);
    draft.frame->length = length;
    if (draft.word_at && nic->device.config->compact_frames)
        draft.frame = frame_compact(nic->device.frames, draft.frame, draft.word_at);
    if (draft.frame->queue >= QUEUE_DATA)
        nic->room[draft.frame->queue - QUEUE_DATA] &= ~(1U << draft.plane);
    device_enqueue(&nic->device, draft.plane, draft.frame, now);
    return length;
}

void nic_send(struct nic *nic, struct mrc_packet *packet, struct route route, unsigned queue,
              mrc_time now)
{
    nic_finish(nic, packet, nic_begin(nic, packet, route, queue), now);
}

/* §7.5.2.1 leaves the reply's own path to us. */
struct route nic_mirror(const struct nic *nic, const struct mrc_packet *request, unsigned port)
{
    const struct graph *graph = nic_graph(nic);
    const uint32_t peer = nic_sender(nic, request);
    uint32_t usable = route_planes_to(graph, nic->host, peer, nic_all_ports(nic));
    if (!(usable >> port & 1))
        usable |= route_came_by_detour(graph, nic->host, port, peer, packet_ev(request)) << port;
    usable &= nic_live_ports(nic);
    const uint32_t plane = usable ? next_bit(usable, port) : port;
    const uint32_t ev = route_reply_ev(graph, nic->host, plane, peer, packet_ev(request));
    return (struct route){.peer = peer, .plane = plane, .ev = ev};
}

static mrc_time time_on_link(const struct nic *nic, uint32_t length)
{
    uint64_t bytes = length ? length + ETH_OVERHEAD_BYTES : 0;
    return (mrc_time)(bytes * 8000000000000ULL / nic->device.config->link_rate_bps);
}

/* We answer at once, so a reply waits only for the frame that is leaving and for other replies. */
static mrc_time holding_time(const struct nic *nic, uint32_t plane, mrc_time now)
{
    const struct departure *latest = &nic->departures[plane];
    mrc_time held = MAX(latest->time + time_on_link(nic, latest->length) - now, 0);
    const struct frame *ahead = nic->device.ports[plane].queues[QUEUE_CONTROL].frames.head;
    for (; ahead && held / TIMESTAMP_TICK_PS < UINT16_MAX; ahead = ahead->next)
        held += time_on_link(nic, ahead->length);
    return held;
}

/* §7.5.5.8 */
uint16_t nic_reflect_timestamp(const struct nic *nic, const struct mrc_packet *request,
                               struct route route, bool service_time, mrc_time now)
{
    bool stamped = request->stamp.ftype == FTYPE_TIMESTAMP;
    uint16_t echo = stamped ? request->stamp.tx_timestamp : 0;
    if (!service_time || (stamped && request->stamp.tsr))
        return echo;
    mrc_time ticks = holding_time(nic, route.plane, now) / TIMESTAMP_TICK_PS;
    return (uint16_t)(echo + MIN(ticks, UINT16_MAX));
}
