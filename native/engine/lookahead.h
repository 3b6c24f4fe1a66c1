/* Runs nodes whose state has left the CPU's caches, and fetches it ahead of their turns. */
#pragma once

#include "engine/node.h"

/* Every `stride`th of the `count` numbers, from the first on, names one of `nodes`. */
struct node_share {
    struct node *nodes;
    const uint32_t *numbers;
    uint32_t count, stride;
};

/* The same as arrivals_gather and node_run on each node of the share. */
void lookahead_run(struct node_share share, struct gatherer *gatherer, struct frame_cache *frames,
                   mrc_time end);
/* For the pass after a window that takes the nodes' sent frames, from the last of `numbers` to the
 * first. It is now at `place`. */
void lookahead_fetch_senders(const struct node *nodes, const uint32_t *numbers, uint32_t place);
