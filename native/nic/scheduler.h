/* The NIC scheduler: the QPs of each traffic class take turns to fill the ports. */
#pragma once

#include "nic/qp.h"

/* The QP may have something to send. Harmless if it has not. */
void scheduler_add(struct qp *qp);
void scheduler_remove(struct qp *qp);
/* Gives out turns until the ports are full or no QP can use what room is left. */
void scheduler_fill(struct nic *nic, mrc_time now);
