/* Forwarding: SRv6 with uSIDs (§9.3.5, RFC 9800), and plain IPv6 by ECMP or structured EV.
 * Under MRC every route is static, and steering around a dead link is the sender's job. Only the
 * baselines' routes reconverge. */
#include "packet/address.h"
#include "packet/envelope.h"
#include "switch/switch.h"

enum { USID_AT = 4, USID_BYTES = 2, ARGUMENT_AT = USID_AT + USID_BYTES };

static bool is_leaf(const struct ethernet_switch *sw)
{
    return (sw->usid & USID_ROLE) == USID_LEAF;
}

static bool container_is_spent(const uint8_t *dst)
{
    return !get16(dst + ARGUMENT_AT) && !get64(dst + 8);
}

/* The /48 routes: one for each neighbour. */
static unsigned route_usid(const struct ethernet_switch *sw, uint16_t usid)
{
    unsigned port = sw->host_ports + (usid & 0xFFU);
    if ((usid & USID_ROLE) == USID_HOST)
        port = (usid & ~USID_ROLE) - (unsigned)sw->first_host;
    if (port >= sw->device.port_count || sw->device.ports[port].neighbour != usid)
        return NO_ROUTE;
    return port;
}

/* Flows on working spines stay where they are, and the others spread over those spines. */
static uint32_t avoid_withdrawn(const struct ethernet_switch *sw, uint32_t far_leaf, uint64_t hash)
{
    const struct mrc_config *config = sw->device.config;
    const bool *near = withdrawn_spines(config, sw->plane, sw->usid & 0xFF);
    const bool *far = withdrawn_spines(config, sw->plane, far_leaf);
    const uint32_t usual = (uint32_t)(hash % config->spines);
    if (!near[usual] && !far[usual])
        return usual;
    uint8_t working[UINT8_MAX + 1];
    uint32_t count = 0;
    for (uint32_t spine = 0; spine < config->spines; spine++)
        if (!near[spine] && !far[spine])
            working[count++] = (uint8_t)spine;
    return count ? working[scramble(hash) % count] : usual;
}

static uint32_t choose_spine(const struct ethernet_switch *sw, const struct frame *frame,
                             uint32_t far_leaf)
{
    const struct mrc_config *config = sw->device.config;
    const uint8_t *ip = frame->bytes + ETH_BYTES;
    bool is_udp = ip[IP_NEXT] == NEXT_UDP && frame->length >= ETH_BYTES + IP_BYTES + UDP_BYTES;
    uint32_t udp_ports = is_udp ? get32(ip + IP_BYTES) : 0;
    /* §9.3.4: the EV's second field is this hop's uplink, and it lies in the source port. */
    if (config->routing == MRC_ROUTING_STRUCTURED_EV)
        return ev_spine(udp_ports, config->spines);
    /* §9.3.3 */
    uint64_t hash = scramble(sw->salt ^ ((uint64_t)udp_ports << 32 | (get32(ip) & 0xFFFFF)));
    hash = scramble(hash ^ get64(ip + IP_SRC + 8));
    hash = scramble(hash ^ get64(ip + IP_DST + 8));
    return config->withdrawn ? avoid_withdrawn(sw, far_leaf, hash)
                             : (uint32_t)(hash % config->spines);
}

static unsigned route_host(const struct ethernet_switch *sw, const struct frame *frame)
{
    const struct mrc_config *config = sw->device.config;
    uint32_t host = host_of_address(frame->bytes + ETH_BYTES + IP_DST);
    if (host >= config->hosts)
        return NO_ROUTE;
    if (!is_leaf(sw))
        return config->host_leaf[host];
    if (config->host_leaf[host] == (sw->usid & 0xFF))
        return host - sw->first_host;
    return sw->host_ports + choose_spine(sw, frame, config->host_leaf[host]);
}

/* The SRH, if it has a segment left. */
static uint8_t *unfinished_srh(struct frame *frame)
{
    struct envelope where;
    if (!envelope_find(&where, frame->bytes, frame->length) || !where.srh)
        return NULL;
    return frame->bytes[where.srh + SRH_LEFT] ? frame->bytes + where.srh : NULL;
}

static bool decapsulate(const struct ethernet_switch *sw, struct frame *frame)
{
    const struct mrc_config *config = sw->device.config;
    return config->decapsulate &&
           envelope_remove_outer(frame, ip_is_trimmed(frame->bytes + ETH_BYTES, &config->dscp));
}

/* uN: shift the container, or else promote the next segment, or else the path ends here. */
static bool consume_usid(const struct ethernet_switch *sw, struct frame *frame)
{
    uint8_t *dst = frame->bytes + ETH_BYTES + IP_DST;
    if (!container_is_spent(dst)) {
        memmove(dst + USID_AT, dst + ARGUMENT_AT, SID_BYTES - ARGUMENT_AT);
        put16(dst + SID_BYTES - USID_BYTES, 0);
        return true;
    }
    uint8_t *srh = unfinished_srh(frame);
    if (!srh)
        return decapsulate(sw, frame);
    srh[SRH_LEFT]--;
    memcpy(dst, srh + SRH_BYTES + (size_t)srh[SRH_LEFT] * SID_BYTES, SID_BYTES);
    return true;
}

unsigned switch_forward(struct ethernet_switch *sw, struct frame *frame)
{
    uint8_t *ip = frame->bytes + ETH_BYTES;
    const uint8_t *dst = ip + IP_DST;
    if (get32(dst) == USID_BLOCK && get16(dst + USID_AT) == sw->usid && !consume_usid(sw, frame))
        return NO_ROUTE;
    if (ip[IP_HOP_LIMIT] <= 1)
        return NO_ROUTE;
    ip[IP_HOP_LIMIT]--;
    if (get32(dst) != USID_BLOCK)
        return route_host(sw, frame);
    unsigned port = route_usid(sw, get16(dst + USID_AT));
    /* §9.3.5.1: the last switch may take the outer header off for the NIC. */
    if (port < sw->host_ports && sw->device.config->decapsulate && container_is_spent(dst) &&
        !unfinished_srh(frame))
        decapsulate(sw, frame);
    return port;
}
