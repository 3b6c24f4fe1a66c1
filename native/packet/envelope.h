/* Ethernet, IPv6 and the SRH: where they lie in a frame, and the changes that switches make. */
#pragma once

#include "base/frame.h"
#include "packet/bytes.h"

enum { ETH_TYPE = 12, ETH_BYTES = 14, ETHERTYPE_IPV6 = 0x86DD };
enum { ETH_OVERHEAD_BYTES = 24 }; /* preamble, FCS and gap */
enum { IP_LENGTH = 4, IP_NEXT = 6, IP_HOP_LIMIT = 7, IP_SRC = 8, IP_DST = 24, IP_BYTES = 40 };
enum { SRH_LENGTH = 1, SRH_TYPE = 2, SRH_LEFT = 3, SRH_LAST = 4, SRH_BYTES = 8, SID_BYTES = 16 };
enum { NEXT_UDP = 17, NEXT_IPV6 = 41, NEXT_ROUTING = 43, ROUTING_SRH = 4 };
enum { UDP_BYTES = 8, BTH_BYTES = 12, ICRC_BYTES = 4 };
enum { ECN_NONE = 0, ECN_ECT0 = 2, ECN_CE = 3 };

/* Offsets in a frame. `srh` is 0 when there is none; `ip` is the innermost IPv6 header. */
struct envelope {
    uint32_t srh, ip;
};

/* True if the frame holds whole IPv6 headers, and a sound SRH if it has one. */
bool envelope_find(struct envelope *envelope, const uint8_t *frame, uint32_t length);
/* The BTH, or NULL if the frame is not UDP or ends too soon. */
const uint8_t *envelope_bth(const struct frame *frame);
void envelope_trim(struct frame *frame, uint32_t length, uint8_t dscp);
/* Strips the outer header and SRH, and carries their marks inward. */
bool envelope_remove_outer(struct frame *frame, bool trimmed);

static inline bool frame_is_ipv6(const uint8_t *frame, uint32_t length)
{
    return length >= ETH_BYTES + IP_BYTES && get16(frame + ETH_TYPE) == ETHERTYPE_IPV6 &&
           frame[ETH_BYTES] >> 4 == 6;
}

static inline uint8_t ip_dscp(const uint8_t *ip)
{
    return get16(ip) >> 6 & 0x3F;
}

static inline uint8_t ip_ecn(const uint8_t *ip)
{
    return ip[1] >> 4 & 3;
}

static inline void ip_set_dscp(uint8_t *ip, uint8_t dscp)
{
    put16(ip, (get16(ip) & ~0x0FC0U) | (uint32_t)dscp << 6);
}

static inline void ip_mark(uint8_t *ip)
{
    ip[1] |= ECN_CE << 4;
}

/* §7.5.3: the outermost DSCP alone says that a packet was trimmed. */
static inline bool ip_is_trimmed(const uint8_t *ip, const struct mrc_dscp_config *dscp)
{
    return ip_dscp(ip) == dscp->trimmed || ip_dscp(ip) == dscp->trimmed_lasthop;
}
