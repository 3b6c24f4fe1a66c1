/* The NIC scheduler: the QPs of each traffic class take turns to fill the ports. */
#pragma once

#include "nic/qp.h"

/* The QP may have something to send. Harmless if it has not. */
void scheduler_add(struct qp *qp);
void scheduler_remove(struct qp *qp);
/* Gives out turns until the ports are full or no QP can use what room is left. */
void scheduler_fill(struct nic *nic, mrc_time now);

/* If the packet now being sent ends the QP's turn: how many the others may send before its next. */
static inline uint32_t scheduler_wait_packets(const struct qp *qp)
{
    const uint32_t turn = qp->transport->turn_packets;
    if (qp->turn_packets + 1U < turn)
        return 0;
    return (qp->nic->ready[qp->attr.traffic_class].count - 1) * turn;
}
