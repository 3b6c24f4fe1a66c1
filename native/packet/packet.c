/* Parses and emits a frame from Ethernet to the BTH, and its iCRC; or to UET's headers, and
 * its CRC. */
#include "packet/packet.h"

#include "packet/crc32.h"
#include "packet/uet.h"

#include <endian.h>

enum { UDP_AND_BTH = UDP_BYTES + BTH_BYTES };

/* §6.2.2.1: the RoCEv2 invariant CRC, over the innermost IP packet with what may change in
 * flight set to ones. `length` runs from that header up to the iCRC. */
uint32_t packet_icrc(const uint8_t *ip, uint32_t length)
{
    enum { UDP_CHECKSUM = 6, BTH_CONGESTION = UDP_BYTES + 4 };
    static const uint8_t IPV4_ONES[CRC_MASK_BYTES] = {
        [1] = 0xFF, /* DSCP and ECN */
        [IP4_TTL] = 0xFF,
        [IP4_CHECKSUM] = 0xFF,
        [IP4_CHECKSUM + 1] = 0xFF,
        [IP4_BYTES + UDP_CHECKSUM] = 0xFF,
        [IP4_BYTES + UDP_CHECKSUM + 1] = 0xFF,
        [IP4_BYTES + BTH_CONGESTION] = 0xFF,
    };
    static const uint8_t IPV6_ONES[CRC_MASK_BYTES] = {
        [0] = 0x0F, /* the first four bytes, but for the version: DSCP, ECN and flow label */
        [1] = 0xFF,
        [2] = 0xFF,
        [3] = 0xFF,
        [IP_HOP_LIMIT] = 0xFF,
        [IP_BYTES + UDP_CHECKSUM] = 0xFF,
        [IP_BYTES + UDP_CHECKSUM + 1] = 0xFF,
        [IP_BYTES + BTH_CONGESTION] = 0xFF,
    };
    /* Eight bytes of ones come first, in place of InfiniBand's local header. This is their CRC. */
    const uint32_t after_local_header = 0x2144DF1C;
    return htole32(
        crc32_with_ones(after_local_header, ip, length, ip_is_v4(ip) ? IPV4_ONES : IPV6_ONES));
}

/* An IPv4 length that is shorter than its own header gives more than any frame holds. */
static uint16_t payload_length_of(const uint8_t *ip)
{
    return ip_is_v4(ip) ? (uint16_t)(get16(ip + IP4_LENGTH) - IP4_BYTES) : get16(ip + IP_LENGTH);
}

static void parse_ip(struct mrc_ip *ip, const uint8_t *at)
{
    ip->is_v4 = ip_is_v4(at);
    ip->dscp = ip_dscp(at);
    ip->ecn = ip_ecn(at);
    ip->flow_label = ip_flow_label(at);
    ip->payload_length = payload_length_of(at);
    ip->next_header = ip_protocol(at);
    ip->hop_limit = at[ip->is_v4 ? IP4_TTL : IP_HOP_LIMIT];
    ip_read_addresses(at, ip->src, ip->dst);
}

static uint32_t header_bytes_of(const struct mrc_ip *ip)
{
    return ip->is_v4 ? IP4_BYTES : IP_BYTES;
}

static uint8_t next_header_for(const struct mrc_ip *inner)
{
    return inner->is_v4 ? NEXT_IPV4 : NEXT_IPV6;
}

static void emit_ipv4(const struct mrc_ip *ip, uint8_t *at, uint8_t next, uint32_t payload_length)
{
    at[0] = IP4_FIRST_BYTE;
    at[1] = (uint8_t)(ip->dscp << 2 | ip->ecn);
    put16(at + IP4_LENGTH, IP4_BYTES + payload_length);
    put32(at + IP4_LENGTH + 2, IP4_DONT_FRAGMENT); /* and no identification */
    at[IP4_TTL] = ip->hop_limit;
    at[IP4_PROTOCOL] = next;
    memcpy(at + IP4_SRC, ip->src + 12, 4);
    memcpy(at + IP4_DST, ip->dst + 12, 4);
    ip_renew_checksum(at);
}

static void emit_ip(const struct mrc_ip *ip, uint8_t *at, uint8_t next, uint32_t payload_length)
{
    if (ip->is_v4) {
        emit_ipv4(ip, at, next, payload_length);
        return;
    }
    put32(at, 6U << 28 | (uint32_t)ip->dscp << 22 | (uint32_t)ip->ecn << 20 | ip->flow_label);
    put16(at + IP_LENGTH, payload_length);
    at[IP_NEXT] = next;
    at[IP_HOP_LIMIT] = ip->hop_limit;
    memcpy(at + IP_SRC, ip->src, sizeof ip->src);
    memcpy(at + IP_DST, ip->dst, sizeof ip->dst);
}

void packet_write_grh(const struct mrc_packet *packet, uint8_t grh[MRC_GRH_BYTES])
{
    memset(grh, 0, MRC_GRH_BYTES);
    emit_ip(&packet->ip, grh + MRC_GRH_BYTES - header_bytes_of(&packet->ip), NEXT_UDP,
            packet->ip.payload_length);
}

static uint32_t srh_bytes(const struct mrc_packet *packet)
{
    return packet->has_srh ? SRH_BYTES + (packet->srh.last_entry + 1U) * SID_BYTES : 0;
}

static void emit_srh(const struct mrc_packet *packet, uint8_t *at)
{
    memset(at, 0, SRH_BYTES);
    at[0] = next_header_for(&packet->ip);
    at[SRH_LENGTH] = (uint8_t)(srh_bytes(packet) / 8 - 1);
    at[SRH_TYPE] = ROUTING_SRH;
    at[SRH_LEFT] = packet->srh.segments_left;
    at[SRH_LAST] = packet->srh.last_entry;
    memcpy(at + SRH_BYTES, packet->srh.segments, srh_bytes(packet) - SRH_BYTES);
}

/* Tables 6-3, 6-4 */
static void parse_bth(struct mrc_packet *packet, const uint8_t *at)
{
    packet->bth.opcode = at[0];
    packet->bth.se = at[1] >> 7;
    packet->bth.pad = at[1] >> 4 & 3;
    packet->bth.p_key = get16(at + 2);
    packet->bth.dqp = get24(at + 5);
    packet->bth.a = at[8] >> 7;
    packet->bth.rtx = at[8] >> 5 & 1;
    packet->bth.ts = at[8] >> 4 & 1;
    packet->bth.psn = get24(at + 9);
}

static uint32_t pad_bytes(const struct mrc_packet *packet)
{
    return -packet->payload_length & 3;
}

static void emit_bth(const struct mrc_packet *packet, uint8_t *at)
{
    at[0] = packet->bth.opcode;
    at[1] = (uint8_t)(packet->bth.se << 7 | pad_bytes(packet) << 4);
    put16(at + 2, packet->bth.p_key);
    put32(at + 4, (uint32_t)packet->bth.becn << 30 | (packet->bth.dqp & PSN_MASK));
    at[8] = (uint8_t)(packet->bth.a << 7 | packet->bth.rtx << 5 | packet->bth.ts << 4);
    put24(at + 9, packet->bth.psn);
}

static void parse_envelope(struct mrc_packet *packet, const uint8_t *frame, struct envelope where)
{
    memcpy(&packet->eth, frame, sizeof packet->eth);
    packet->has_outer = where.ip != ETH_BYTES;
    packet->has_srh = where.srh != 0;
    if (packet->has_outer)
        parse_ip(&packet->outer, frame + ETH_BYTES);
    if (packet->has_srh) {
        packet->srh.segments_left = frame[where.srh + SRH_LEFT];
        packet->srh.last_entry = frame[where.srh + SRH_LAST];
        packet->srh.segments = frame + where.srh + SRH_BYTES;
    }
    parse_ip(&packet->ip, frame + where.ip);
    const uint8_t *udp = frame + where.udp;
    packet->udp.sport = get16(udp);
    packet->udp.dport = get16(udp + 2);
    packet->udp.length = get16(udp + 4);
}

/* The packet ends where ip.payload_length says: a trim NACK's UDP length is not its own. */
static bool holds_icrc(const uint8_t *ip, uint32_t available)
{
    return ip_header_bytes(ip) + payload_length_of(ip) <= available &&
           payload_length_of(ip) >= UDP_AND_BTH + ICRC_BYTES;
}

static bool icrc_is_right(const uint8_t *ip)
{
    uint32_t length = ip_header_bytes(ip) + payload_length_of(ip);
    uint32_t expected = packet_icrc(ip, length - ICRC_BYTES);
    return memcmp(&expected, ip + length - ICRC_BYTES, ICRC_BYTES) == 0;
}

enum mrc_parse mrc_packet_parse(struct mrc_packet *packet, const uint8_t *frame, uint32_t length,
                                bool trimmed)
{
    return packet_parse(packet, frame, length, trimmed, false);
}

enum mrc_parse packet_parse(struct mrc_packet *packet, const uint8_t *frame, uint32_t length,
                            bool trimmed, bool ignore_icrc)
{
    struct envelope where;
    if (!envelope_find(&where, frame, length) || length < where.udp + UDP_AND_BTH)
        return MRC_PARSE_MALFORMED;
    const uint8_t *ip = frame + where.ip;
    const uint8_t *bth = frame + where.udp + UDP_BYTES;
    bool is_udp = (ip[0] >> 4 == 6 || ip_is_v4(ip)) && ip_protocol(ip) == NEXT_UDP;
    if (!is_udp && where.ip == ETH_BYTES)
        return MRC_PARSE_MALFORMED;
    /* Before any field that the iCRC covers is believed. */
    if (!trimmed && !(holds_icrc(ip, length - where.ip) && (ignore_icrc || icrc_is_right(ip))))
        return MRC_PARSE_BAD_ICRC;
    if (!is_udp || (bth[1] & 0xF) != 0)
        return MRC_PARSE_MALFORMED;

    packet_clear(packet);
    packet->trimmed = trimmed;
    parse_envelope(packet, frame, where);
    parse_bth(packet, bth);
    if (trimmed) {
        packet->cut_short =
            !headers_parse(packet, bth + BTH_BYTES, length - where.udp - UDP_AND_BTH);
        return MRC_PARSE_OK;
    }
    uint32_t rest = packet->ip.payload_length - UDP_BYTES - BTH_BYTES - ICRC_BYTES;
    uint32_t headers = headers_length(packet);
    /* A control packet has no payload to pad, so whatever its pad count says, none is missing. */
    uint32_t pad = opcode_is_control(packet->bth.opcode) && rest >= headers
                       ? MIN(packet->bth.pad, rest - headers)
                       : packet->bth.pad;
    if (rest < headers + pad)
        return MRC_PARSE_MALFORMED;
    headers_parse(packet, bth + BTH_BYTES, rest);
    packet->payload = bth + BTH_BYTES + headers;
    packet->payload_length = rest - headers - pad;
    return MRC_PARSE_OK;
}

bool frame_is_for_port(const uint8_t *frame, uint32_t length, uint16_t udp_port)
{
    const uint8_t *ip = frame + ETH_BYTES;
    const uint32_t udp = ETH_BYTES + ip_header_bytes(ip);
    return ip_protocol(ip) == NEXT_UDP && length >= udp + UDP_BYTES &&
           get16(frame + udp + 2) == udp_port;
}

enum mrc_parse packet_parse_uet(struct mrc_packet *packet, const uint8_t *frame, uint32_t length,
                                bool trimmed, bool ignore_crc)
{
    const uint8_t *ip = frame + ETH_BYTES;
    const uint32_t udp = ETH_BYTES + ip_header_bytes(ip);
    uint32_t end = length;
    if (!trimmed) {
        end = udp + payload_length_of(ip) - UET_CRC_BYTES;
        if (end + UET_CRC_BYTES > length || end < udp + UDP_BYTES ||
            !(ignore_crc || get32(frame + end) == uet_crc(ip, end - ETH_BYTES)))
            return MRC_PARSE_BAD_ICRC;
    }
    *packet = (struct mrc_packet){.trimmed = trimmed,
                                  .payload = frame + udp + UDP_BYTES,
                                  .payload_length = end - udp - UDP_BYTES};
    parse_envelope(packet, frame, (struct envelope){.ip = ETH_BYTES, .udp = udp});
    return MRC_PARSE_OK;
}

uint32_t packet_udp_length(const struct mrc_packet *packet)
{
    if (packet->uet)
        return UDP_BYTES + uet_length(packet->uet) + packet->payload_length + UET_CRC_BYTES;
    return UDP_BYTES + BTH_BYTES + headers_length(packet) + packet->payload_length +
           pad_bytes(packet) + ICRC_BYTES;
}

static uint32_t ip_offset(const struct mrc_packet *packet)
{
    return ETH_BYTES + (packet->has_outer ? IP_BYTES + srh_bytes(packet) : 0);
}

uint32_t packet_emit(const struct mrc_packet *packet, uint8_t *frame)
{
    uint32_t udp_length = packet_udp_length(packet);
    uint8_t *ip = frame + ip_offset(packet);
    uint8_t *udp = ip + header_bytes_of(&packet->ip);
    memcpy(frame, &packet->eth, sizeof packet->eth);
    const bool begins_with_v4 = packet->ip.is_v4 && !packet->has_outer;
    put16(frame + ETH_TYPE, begins_with_v4 ? ETHERTYPE_IPV4 : ETHERTYPE_IPV6);
    if (packet->has_outer)
        emit_ip(&packet->outer, frame + ETH_BYTES,
                packet->has_srh ? NEXT_ROUTING : next_header_for(&packet->ip),
                srh_bytes(packet) + header_bytes_of(&packet->ip) + udp_length);
    if (packet->has_srh)
        emit_srh(packet, frame + ETH_BYTES + IP_BYTES);
    emit_ip(&packet->ip, ip, NEXT_UDP, udp_length);
    put16(udp, packet->udp.sport);
    put16(udp + 2, packet->udp.dport);
    put16(udp + 4, packet->udp.length ? packet->udp.length : udp_length);
    put16(udp + 6, 0); /* §7.5.5.2: no checksum, even over IPv6 */
    if (packet->uet) {
        uet_emit(packet->uet, udp + UDP_BYTES, packet->payload_length);
        return (uint32_t)(udp - frame) + UDP_BYTES + uet_length(packet->uet);
    }
    emit_bth(packet, udp + UDP_BYTES);
    headers_emit(packet, udp + UDP_AND_BTH);
    return (uint32_t)(udp - frame) + UDP_AND_BTH + headers_length(packet);
}

uint32_t packet_seal(const struct mrc_packet *packet, uint8_t *frame, uint32_t payload_at)
{
    uint32_t end = payload_at + packet->payload_length;
    if (packet->uet) {
        put32(frame + end, uet_crc(frame + ip_offset(packet), end - ip_offset(packet)));
        return end + UET_CRC_BYTES;
    }
    put32(frame + end, 0);
    end += pad_bytes(packet);
    uint32_t crc = packet_icrc(frame + ip_offset(packet), end - ip_offset(packet));
    memcpy(frame + end, &crc, ICRC_BYTES);
    return end + ICRC_BYTES;
}

uint32_t mrc_packet_build(const struct mrc_packet *packet, uint8_t *frame)
{
    uint32_t payload_at = packet_emit(packet, frame);
    if (packet->payload_length)
        memcpy(frame + payload_at, packet->payload, packet->payload_length);
    return packet_seal(packet, frame, payload_at);
}
