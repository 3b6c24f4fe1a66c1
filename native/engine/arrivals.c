/* Gathering and sorting a window's arrivals. */
#include "engine/arrivals.h"

#include "engine/node.h"

#include <stdlib.h>

/* An inbox is a linked list, so each of its frames must come from memory before the next is known.
 * We therefore read this many inboxes in turns, and the CPU waits for all their frames at once. */
enum { CURSORS = 16 };
enum { SHORT_LIST = 32 }; /* for which an insertion sort alone is fastest */

struct cursor {
    struct link *link;
    struct frame *frame; /* the first of its inbox */
    struct arrivals *arrivals;
    uint32_t port;
};

struct reading {
    struct cursor cursors[CURSORS]; /* a ring, in the order of their turns */
    uint32_t head, tail;
    mrc_time origin, end;
};

static ALWAYS_INLINE void await_turn(struct reading *reading, struct cursor cursor)
{
    __builtin_prefetch(cursor.frame);
    reading->cursors[reading->tail++ % CURSORS] = cursor;
}

static ALWAYS_INLINE void take_turn(struct reading *reading)
{
    const struct cursor cursor = reading->cursors[reading->head++ % CURSORS];
    struct frame *frame = cursor.frame;
    if (frame->time >= reading->end) {
        node_set_arrival(cursor.link->to, cursor.port, frame->time);
        return;
    }
    CHECK(frame->time >= reading->origin);
    cursor.link->inbox.head = frame->next;
    if (frame->next)
        await_turn(reading,
                   (struct cursor){cursor.link, frame->next, cursor.arrivals, cursor.port});
    struct arrivals *list = cursor.arrivals;
    list->items = reserve(list->items, &list->capacity, list->count + 1, sizeof *list->items);
    list->items[list->count++] = (struct arrival){
        (uint64_t)(frame->time - reading->origin) << ARRIVAL_PORT_BITS | cursor.port, frame};
}

/* Gives a cursor to each of the node's inboxes whose first frame is due. */
static ALWAYS_INLINE void begin_node(struct reading *reading, struct node *node,
                                     struct arrivals *arrivals)
{
    node->next_arrival = NEVER;
    for (uint32_t word = 0; 64 * word < node->port_count; word++) {
        for (uint64_t rest = node->awaited[word]; rest; rest &= rest - 1) {
            const uint32_t port = 64 * word + (uint32_t)__builtin_ctzll(rest);
            if (node->ports[port].arrival >= reading->end) {
                node->next_arrival = MIN(node->next_arrival, node->ports[port].arrival);
                continue;
            }
            node->awaited[word] &= ~(1ULL << port % 64);
            while (reading->tail - reading->head == CURSORS)
                take_turn(reading);
            struct link *link = node->ports[port].in;
            await_turn(reading, (struct cursor){link, link->inbox.head, arrivals, port});
        }
    }
}

/* A counting sort by the keys' leading bits, into about twice as many buckets as there are keys. */
static void sort_roughly(struct gatherer *gatherer, struct arrivals *list)
{
    const uint32_t count = list->count;
    uint64_t least = UINT64_MAX, most = 0;
    for (uint32_t index = 0; index < count; index++) {
        least = MIN(least, list->items[index].key);
        most = MAX(most, list->items[index].key);
    }
    const int shift = MAX(__builtin_clzll(2ULL * count) - __builtin_clzll((most - least) | 1), 0);
    const uint32_t entries = (uint32_t)((most - least) >> shift) + 2;
    uint32_t *starts = gatherer->buckets =
        reserve(gatherer->buckets, &gatherer->bucket_capacity, entries, sizeof *starts);
    memset(starts, 0, entries * sizeof *starts);
    for (uint32_t index = 0; index < count; index++)
        starts[((list->items[index].key - least) >> shift) + 1]++;
    for (uint32_t bucket = 1, sum = 0; bucket < entries; bucket++)
        starts[bucket] = sum += starts[bucket];

    struct arrivals sorted = gatherer->spare;
    sorted.items = reserve(sorted.items, &sorted.capacity, count, sizeof *sorted.items);
    sorted.count = count;
    for (uint32_t index = 0; index < count; index++)
        sorted.items[starts[(list->items[index].key - least) >> shift]++] = list->items[index];
    gatherer->spare = *list;
    *list = sorted;
}

/* Frames with equal keys keep the order that they had on their link. */
static void sort(struct gatherer *gatherer, struct arrivals *list)
{
    if (list->count > SHORT_LIST)
        sort_roughly(gatherer, list);
    struct arrival *items = list->items;
    for (uint32_t index = 1; index < list->count; index++) {
        const struct arrival moved = items[index];
        uint32_t at = index;
        for (; at && items[at - 1].key > moved.key; at--)
            items[at] = items[at - 1];
        items[at] = moved;
    }
}

void arrivals_gather(struct gatherer *gatherer, struct node *const *nodes, uint32_t count,
                     mrc_time end)
{
    struct reading reading; /* clearing its cursors would cost a quiet node more than its work */
    reading.head = reading.tail = 0;
    reading.origin = end - 2 * nodes[0]->device->config->window_ps;
    reading.end = end;
    for (uint32_t place = 0; place < count; place++) {
        gatherer->of_node[place].count = 0;
        if (nodes[place]->next_arrival < end)
            begin_node(&reading, nodes[place], &gatherer->of_node[place]);
    }
    while (reading.head != reading.tail)
        take_turn(&reading);
    for (uint32_t place = 0; place < count; place++)
        sort(gatherer, &gatherer->of_node[place]);
}

void gatherer_free(struct gatherer *gatherer)
{
    for (uint32_t place = 0; place < MOST_NODES_GATHERED; place++)
        free(gatherer->of_node[place].items);
    free(gatherer->spare.items);
    free(gatherer->buckets);
}
