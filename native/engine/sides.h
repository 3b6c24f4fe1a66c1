/* In most fabrics the nodes fall into two sides, and every cable joins one side to the other: hosts
 * and spines on one, and leaves on the other. A node then waits only for the other side, so each
 * side may run ahead of the other by a link's latency. The sides take turns, and each turn covers
 * two latencies. A node is visited half as often, and a link carries twice the frames at a time.
 *
 * A fabric that cannot be divided in this way has all its nodes on the first side. */
#pragma once

#include "engine/node.h"

struct engine;

enum { SIDES = 2 }; /* hosts are on the first */

struct side {
    struct agenda agenda;    /* a slot for every node, though only its own fill theirs */
    struct node **receivers; /* its nodes toward which frames wait for the wire */
    uint32_t receiver_count;
    mrc_time transfer_due; /* none of those frames arrives before this; NEVER if there is none */
    mrc_time done;         /* the end of its latest window */
};

void side_init(struct side *side, uint32_t node_count);
void side_free(struct side *side);
/* Gives each node its side. No frame may be waiting for the wire. */
void sides_arrange(struct engine *engine, bool may_divide);

/* Nothing happens in any of its nodes before this, unless the other side causes it. */
static inline mrc_time side_due(const struct side *side)
{
    return MIN(agenda_next(&side->agenda), side->transfer_due);
}

/* Call it after anything that may have changed when the node's next event is due. */
static inline void sides_reschedule(struct side sides[SIDES], const struct node *node)
{
    struct agenda *agenda = &sides[node->side].agenda;
    const mrc_time due = node_next(node);
    if (due != agenda_time(agenda, node->index))
        agenda_set(agenda, node->index, due);
}
