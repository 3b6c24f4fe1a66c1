/* The frames that reach a node in one window. They are all taken off their links and sorted before
 * the node runs, so that it knows which frames come next and can prefetch them. */
#pragma once

#include "base/frame.h"

struct node;

enum { MOST_NODES_GATHERED = 32 };
enum { ARRIVAL_PORT_BITS = 16 };

struct arrival {
    uint64_t key; /* the time since the earliest at which the window may begin, above the port */
    struct frame *frame;
};

/* One node's, by time and then by port. */
struct arrivals {
    struct arrival *items;
    uint32_t count, capacity;
};

/* Each thread has one. */
struct gatherer {
    struct arrivals of_node[MOST_NODES_GATHERED];
    struct arrivals spare; /* these are for sorting */
    uint32_t *buckets, bucket_capacity;
};

/* Fills `of_node` with the frames that reach each of the nodes in the window that ends at `end`. */
void arrivals_gather(struct gatherer *gatherer, struct node *const *nodes, uint32_t count,
                     mrc_time end);
void gatherer_free(struct gatherer *gatherer);

static inline unsigned arrival_port(const struct arrival *arrival)
{
    return arrival->key & ((1U << ARRIVAL_PORT_BITS) - 1);
}
