/* MRC as a transport: each packet goes to the QP's requester or to its responder. */
#include "nic/requester.h"
#include "nic/responder.h"

static bool is_response(uint8_t opcode)
{
    return opcode == OP_SACK || opcode == OP_NACK || opcode == OP_ACKNOWLEDGE;
}

static bool handle_packet(struct qp *qp, const struct mrc_packet *packet, unsigned port,
                          mrc_time now)
{
    const uint8_t opcode = packet->bth.opcode;
    if (packet->trimmed && !opcode_is_write(opcode))
        return false;
    /* §7.3: these belong to QP 2, and what they have in place of a PSN is an identifier. */
    if (opcode == OP_ENDPOINT_REQUEST || opcode == OP_ENDPOINT_RESPONSE)
        return false;
    if (!is_response(opcode))
        return responder_handle_packet(qp, packet, port, now);
    return qp->state == MRC_QP_RTS && requester_handle_packet(qp, packet, now);
}

static void release(struct qp *qp)
{
    requester_release(qp);
    responder_release(qp);
}

const struct transport MRC_TRANSPORT = {
    .turn_packets = 4, /* what one SACK covers */
    .start_responder = responder_start,
    .start_requester = requester_start,
    .handle_packet = handle_packet,
    .handle_timeout = requester_handle_timeout,
    .poll_send = requester_poll_send,
    .release = release,
};
