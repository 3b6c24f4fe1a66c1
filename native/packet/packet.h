/* Whole packets, and the arithmetic on their fields. mrc.h has the structure and the parser. */
#pragma once

#include "packet/envelope.h"
#include "packet/headers.h"

/* mrc_packet_parse, for a NIC that may have been told to accept any iCRC. */
enum mrc_parse packet_parse(struct mrc_packet *packet, const uint8_t *frame, uint32_t length,
                            bool trimmed, bool ignore_icrc);
/* For a frame that frame_is_ip has passed: whether it is UDP to this port, with no outer header. */
bool frame_is_for_port(const uint8_t *frame, uint32_t length, uint16_t udp_port);
/* For such a frame, to UET's port. It checks the CRC, and leaves the rest to uet_parse. */
enum mrc_parse packet_parse_uet(struct mrc_packet *packet, const uint8_t *frame, uint32_t length,
                                bool trimmed, bool ignore_crc);
/* Writes every header, and returns where the payload belongs. */
uint32_t packet_emit(const struct mrc_packet *packet, uint8_t *frame);
/* Once the payload is in place, adds the padding and the iCRC. Returns the frame's length. */
uint32_t packet_seal(const struct mrc_packet *packet, uint8_t *frame, uint32_t payload_at);
uint32_t packet_udp_length(const struct mrc_packet *packet);
/* What a UD receive begins with: the packet's IPv6 header, or 20 zeros and its IPv4 header. */
void packet_write_grh(const struct mrc_packet *packet, uint8_t grh[MRC_GRH_BYTES]);
/* In the byte order of the wire. */
uint32_t packet_icrc(const uint8_t *ip, uint32_t length);

/* In parts, since gcc clears a large structure with a string instruction, which is slower. */
static ALWAYS_INLINE void packet_clear(struct mrc_packet *packet)
{
    enum { PART_BYTES = 64 };
#pragma GCC unroll 8
    for (size_t at = 0; at < sizeof *packet; at += PART_BYTES)
        memset((char *)packet + at, 0, MIN(PART_BYTES, sizeof *packet - at));
}

/* Table 9-1 */
static inline uint32_t packet_ev(const struct mrc_packet *packet)
{
    return (uint32_t)packet->udp.sport << 16 | (packet->ip.flow_label & 0xFFFF);
}

/* An EV as a reply's `entropy` field holds it. Applied to that field, it gives the EV back. */
static inline uint32_t ev_as_echoed(uint32_t ev, enum mrc_ev_echo order)
{
    return order == MRC_ECHO_PORT_LOW ? ev << 16 | ev >> 16 : ev;
}

/* Implementations differ on which half of `entropy` holds the UDP port, so both orders count. */
static inline bool entropy_echoes(uint32_t entropy, uint32_t ev)
{
    return entropy == ev || entropy == ev_as_echoed(ev, MRC_ECHO_PORT_LOW);
}

static inline bool packet_is_marked(const struct mrc_packet *packet)
{
    return packet->ip.ecn == ECN_CE || (packet->has_outer && packet->outer.ecn == ECN_CE);
}

/* A key's low 15 bits name the partition. Its top bit, full or limited membership, is ignored. */
static inline bool packet_is_in_partition(const struct mrc_packet *packet, uint16_t p_key)
{
    return ((packet->bth.p_key ^ p_key) & 0x7FFF) == 0;
}

/* §8.3.1: both ends count a packet as its UDP length plus 40, whatever its envelope. */
static inline uint32_t nominal_size(uint32_t udp_length)
{
    return udp_length + IP_BYTES;
}

/* Inside the NIC a PSN has 64 bits and never wraps. */
typedef int64_t psn_t;

enum { PSN_MASK = 0xFFFFFF, PSN_HALF = 0x800000 };

static inline psn_t psn_first(uint32_t on_wire)
{
    return PSN_MASK + 1 + (psn_t)on_wire;
}

static inline uint32_t psn_on_wire(psn_t psn)
{
    return (uint32_t)(psn & PSN_MASK);
}

/* The value with these low 24 bits that lies in (near - 2^23, near + 2^23]. */
static inline psn_t psn_widen(uint32_t on_wire, psn_t near)
{
    psn_t ahead = (on_wire - near) & PSN_MASK;
    return near + (ahead > PSN_HALF ? ahead - PSN_MASK - 1 : ahead);
}
