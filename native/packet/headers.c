/* The headers after the BTH. Each has a parser and an emitter; reserved bits are sent as zero. */
#include "packet/headers.h"

#include "packet/bytes.h"

typedef struct mrc_packet packet_t;

/* Tables 6-8, 6-9 */
static void parse_meth(packet_t *packet, const uint8_t *at)
{
    packet->meth.rqmsn = get16(at);
    packet->meth.msn = get16(at + 2);
}

static void emit_meth(const packet_t *packet, uint8_t *at)
{
    put16(at, packet->meth.rqmsn);
    put16(at + 2, packet->meth.msn);
}

/* Tables 6-6, 6-7. The PETH and the ERTH end in the same four bytes. */
static void parse_tseth(packet_t *packet, const uint8_t *at)
{
    packet->stamp.tx_timestamp = get16(at);
    packet->stamp.tsr = at[2] >> 7;
    packet->stamp.ftype = at[3] & 0xF;
}

static void emit_tseth(const packet_t *packet, uint8_t *at)
{
    put16(at, packet->stamp.tx_timestamp);
    at[2] = (uint8_t)(packet->stamp.tsr << 7);
    at[3] = packet->stamp.ftype;
}

/* Table 6-5 */
static void parse_reth(packet_t *packet, const uint8_t *at)
{
    packet->reth.va = get64(at);
    packet->reth.r_key = get32(at + 8);
    packet->reth.dmalen = get32(at + 12);
}

static void emit_reth(const packet_t *packet, uint8_t *at)
{
    put64(at, packet->reth.va);
    put32(at + 8, packet->reth.r_key);
    put32(at + 12, packet->reth.dmalen);
}

static void parse_immdt(packet_t *packet, const uint8_t *at)
{
    packet->immdt.value = get32(at);
}

static void emit_immdt(const packet_t *packet, uint8_t *at)
{
    put32(at, packet->immdt.value);
}

static void parse_aeth(packet_t *packet, const uint8_t *at)
{
    packet->aeth.syndrome = at[0];
    packet->aeth.msn = get24(at + 1);
}

static void emit_aeth(const packet_t *packet, uint8_t *at)
{
    at[0] = packet->aeth.syndrome;
    put24(at + 1, packet->aeth.msn);
}

/* These three are InfiniBand's, for UD and for RC's atomics. */
static void parse_deth(packet_t *packet, const uint8_t *at)
{
    packet->deth.q_key = get32(at);
    packet->deth.src_qp = get24(at + 5);
}

static void emit_deth(const packet_t *packet, uint8_t *at)
{
    put32(at, packet->deth.q_key);
    put24(at + 5, packet->deth.src_qp);
}

static void parse_atomiceth(packet_t *packet, const uint8_t *at)
{
    packet->atomiceth.va = get64(at);
    packet->atomiceth.r_key = get32(at + 8);
    packet->atomiceth.swap_add = get64(at + 12);
    packet->atomiceth.compare = get64(at + 20);
}

static void emit_atomiceth(const packet_t *packet, uint8_t *at)
{
    put64(at, packet->atomiceth.va);
    put32(at + 8, packet->atomiceth.r_key);
    put64(at + 12, packet->atomiceth.swap_add);
    put64(at + 20, packet->atomiceth.compare);
}

static void parse_atomicacketh(packet_t *packet, const uint8_t *at)
{
    packet->atomicacketh.original = get64(at);
}

static void emit_atomicacketh(const packet_t *packet, uint8_t *at)
{
    put64(at, packet->atomicacketh.original);
}

static void parse_ids(packet_t *packet, const uint8_t *header)
{
    packet->ids.spdcid = get16(header + 8);
    packet->ids.dpdcid = get16(header + 10);
}

static void emit_ids(const packet_t *packet, uint8_t *header)
{
    put16(header + 8, packet->ids.spdcid);
    put16(header + 10, packet->ids.dpdcid);
}

/* Tables 7-14, 7-15 */
static void parse_seth(packet_t *packet, const uint8_t *at)
{
    packet->seth.m = at[1] >> 5 & 3;
    packet->seth.pr = at[1] >> 1 & 1;
    packet->seth.probe_id = get16(at + 2);
    packet->seth.ack_psn_offset = (int16_t)get16(at + 2);
    packet->seth.entropy = get32(at + 4);
    parse_ids(packet, at);
    packet->seth.cack_psn = get24(at + 13);
    packet->seth.cc_type = at[16] >> 4;
    packet->seth.mpr = at[17];
    packet->seth.sack_offset = (int16_t)get16(at + 18);
    packet->seth.sack_bitmap = get64(at + 20);
}

static void emit_seth(const packet_t *packet, uint8_t *at)
{
    at[1] = (uint8_t)(packet->seth.m << 5 | packet->seth.pr << 1);
    put16(at + 2, packet->seth.pr ? packet->seth.probe_id : (uint16_t)packet->seth.ack_psn_offset);
    put32(at + 4, packet->seth.entropy);
    emit_ids(packet, at);
    put24(at + 13, packet->seth.cack_psn);
    at[16] = (uint8_t)(packet->seth.cc_type << 4);
    at[17] = packet->seth.mpr;
    put16(at + 18, (uint16_t)packet->seth.sack_offset);
    put64(at + 20, packet->seth.sack_bitmap);
}

/* Tables 7-12, 7-13 */
static void parse_cc_state(packet_t *packet, const uint8_t *at)
{
    packet->stamp.tx_timestamp = get16(at);
    packet->cc_state.ooo_count = get16(at + 2) & 0x7FFF;
    packet->cc_state.restore_cwnd = at[4] >> 7;
    packet->cc_state.rcv_cwnd_pen = at[4] & 0x7F;
    packet->cc_state.rcvd_bytes = get24(at + 5);
}

static void emit_cc_state(const packet_t *packet, uint8_t *at)
{
    put16(at, packet->stamp.tx_timestamp);
    put16(at + 2, packet->cc_state.ooo_count);
    at[4] = (uint8_t)(packet->cc_state.restore_cwnd << 7 | packet->cc_state.rcv_cwnd_pen);
    put24(at + 5, packet->cc_state.rcvd_bytes);
}

/* Tables 7-16, 7-17 */
static void parse_neth(packet_t *packet, const uint8_t *at)
{
    packet->neth.nack_reason = at[2];
    packet->neth.vendor_info = at[3];
    packet->neth.entropy = get32(at + 4);
    parse_ids(packet, at);
    packet->neth.nack_psn = get24(at + 13);
    packet->stamp.tx_timestamp = get16(at + 18);
}

static void emit_neth(const packet_t *packet, uint8_t *at)
{
    at[2] = packet->neth.nack_reason;
    at[3] = packet->neth.vendor_info;
    put32(at + 4, packet->neth.entropy);
    emit_ids(packet, at);
    put24(at + 13, packet->neth.nack_psn);
    at[16] = 2 << 4; /* cc_type 2: a timestamp, and no CC_STATE */
    put16(at + 18, packet->stamp.tx_timestamp);
}

/* Tables 7-18, 7-19 */
static void parse_peth(packet_t *packet, const uint8_t *at)
{
    packet->peth.vendor_info = at[3];
    packet->peth.probe_id = get16(at + 4);
    parse_ids(packet, at);
    parse_tseth(packet, at + 12);
}

static void emit_peth(const packet_t *packet, uint8_t *at)
{
    at[3] = packet->peth.vendor_info;
    put16(at + 4, packet->peth.probe_id);
    emit_ids(packet, at);
    emit_tseth(packet, at + 12);
}

/* Tables 7-20, 7-21 */
static void parse_erth(packet_t *packet, const uint8_t *at)
{
    packet->erth.op = at[1] & 3;
    packet->erth.vendor_info = at[3];
    packet->erth.port_status_mask = get32(at + 4);
    parse_tseth(packet, at + 12);
}

static void emit_erth(const packet_t *packet, uint8_t *at)
{
    at[1] = packet->erth.op;
    at[3] = packet->erth.vendor_info;
    put32(at + 4, packet->erth.port_status_mask);
    emit_tseth(packet, at + 12);
}

/* Table 7-22: `op` lies two bits higher than in the request. */
static void parse_eeth(packet_t *packet, const uint8_t *at)
{
    packet->eeth.op = at[1] >> 2 & 3;
    packet->stamp.tx_timestamp = get16(at + 28);
}

static void emit_eeth(const packet_t *packet, uint8_t *at)
{
    at[1] = (uint8_t)(packet->eeth.op << 2);
    put16(at + 28, packet->stamp.tx_timestamp);
}

/* In the order in which they follow one another. */
enum header {
    DETH,
    METH,
    TSETH,
    RETH,
    IMMDT,
    ATOMICETH,
    AETH,
    ATOMICACKETH,
    SETH,
    CC_STATE,
    NETH,
    PETH,
    ERTH,
    EETH
};

static const struct {
    uint32_t length;
    void (*parse)(packet_t *, const uint8_t *);
    void (*emit)(const packet_t *, uint8_t *);
} HEADERS[] = {
    [DETH] = {8, parse_deth, emit_deth},
    [METH] = {4, parse_meth, emit_meth},
    [TSETH] = {4, parse_tseth, emit_tseth},
    [RETH] = {16, parse_reth, emit_reth},
    [IMMDT] = {4, parse_immdt, emit_immdt},
    [ATOMICETH] = {28, parse_atomiceth, emit_atomiceth},
    [AETH] = {4, parse_aeth, emit_aeth},
    [ATOMICACKETH] = {8, parse_atomicacketh, emit_atomicacketh},
    [SETH] = {28, parse_seth, emit_seth},
    [CC_STATE] = {8, parse_cc_state, emit_cc_state},
    [NETH] = {20, parse_neth, emit_neth},
    [PETH] = {16, parse_peth, emit_peth},
    [ERTH] = {16, parse_erth, emit_erth},
    [EETH] = {36, parse_eeth, emit_eeth},
};

enum { WRITE = 1 << METH | 1 << TSETH | 1 << RETH };

static const uint16_t HEADERS_OF_OPCODE[256] = {
    [OP_RC_SEND_LAST_IMM] = 1 << IMMDT,
    [OP_RC_SEND_ONLY_IMM] = 1 << IMMDT,
    [OP_RC_WRITE_FIRST] = 1 << RETH,
    [OP_RC_WRITE_LAST_IMM] = 1 << IMMDT,
    [OP_RC_WRITE_ONLY] = 1 << RETH,
    [OP_RC_WRITE_ONLY_IMM] = 1 << RETH | 1 << IMMDT,
    [OP_RC_READ_REQUEST] = 1 << RETH,
    [OP_RC_READ_RESPONSE_FIRST] = 1 << AETH,
    [OP_RC_READ_RESPONSE_LAST] = 1 << AETH,
    [OP_RC_READ_RESPONSE_ONLY] = 1 << AETH,
    [OP_RC_ACKNOWLEDGE] = 1 << AETH,
    [OP_RC_ATOMIC_ACKNOWLEDGE] = 1 << AETH | 1 << ATOMICACKETH,
    [OP_RC_COMPARE_SWAP] = 1 << ATOMICETH,
    [OP_RC_FETCH_ADD] = 1 << ATOMICETH,
    [OP_UD_SEND] = 1 << DETH,
    [OP_UD_SEND_IMM] = 1 << DETH | 1 << IMMDT,
    [OP_WRITE_FIRST] = WRITE,
    [OP_WRITE_MIDDLE] = WRITE,
    [OP_WRITE_LAST] = WRITE,
    [OP_WRITE_LAST_IMM] = WRITE | 1 << IMMDT,
    [OP_WRITE_ONLY] = WRITE,
    [OP_WRITE_ONLY_IMM] = WRITE | 1 << IMMDT,
    [OP_ACKNOWLEDGE] = 1 << AETH,
    [OP_ENDPOINT_REQUEST] = 1 << ERTH,
    [OP_ENDPOINT_RESPONSE] = 1 << EETH,
    [OP_SACK] = 1 << SETH | 1 << CC_STATE,
    [OP_NACK] = 1 << NETH,
    [OP_PROBE] = 1 << PETH,
};

bool opcode_carries_immdt(uint8_t opcode)
{
    return HEADERS_OF_OPCODE[opcode] >> IMMDT & 1;
}

static unsigned headers_of(const packet_t *packet)
{
    return HEADERS_OF_OPCODE[packet->bth.opcode] & ~((unsigned)!packet->bth.ts << TSETH);
}

/* Without the TSETH, and with it if the opcode has one. If gcc knew that a length fits a byte, it
 * would clear that many bytes with a string instruction, which is slower than the C library. */
static uint32_t length_of_opcode[256][2];

/* Runs when the library is loaded, so that threads only ever read the table. */
__attribute__((constructor)) static void add_up_lengths(void)
{
    for (unsigned opcode = 0; opcode < 256; opcode++) {
        for (uint8_t ts = 0; ts < 2; ts++) {
            const packet_t packet = {.bth = {.opcode = (uint8_t)opcode, .ts = ts}};
            for (unsigned rest = headers_of(&packet); rest; rest &= rest - 1)
                length_of_opcode[opcode][ts] += HEADERS[__builtin_ctz(rest)].length;
        }
    }
}

uint32_t headers_length(const packet_t *packet)
{
    return length_of_opcode[packet->bth.opcode][packet->bth.ts != 0];
}

bool headers_parse(packet_t *packet, const uint8_t *at, uint32_t length)
{
    for (unsigned rest = headers_of(packet); rest; rest &= rest - 1) {
        int header = __builtin_ctz(rest);
        if (length < HEADERS[header].length)
            return false;
        HEADERS[header].parse(packet, at);
        at += HEADERS[header].length;
        length -= HEADERS[header].length;
    }
    return true;
}

void headers_emit(const packet_t *packet, uint8_t *at)
{
    memset(at, 0, headers_length(packet));
    for (unsigned rest = headers_of(packet); rest; rest &= rest - 1) {
        int header = __builtin_ctz(rest);
        HEADERS[header].emit(packet, at);
        at += HEADERS[header].length;
    }
}
