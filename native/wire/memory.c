/* The memory wire: a frame passes from node to node by reference. */
#include "wire/wire.h"

static void carry(struct wire *wire, struct node *receiver, struct frame_cache *frames)
{
    (void)wire, (void)frames;
    for (struct link *link = receiver->to_carry; link; link = link->next_to_carry) {
        __builtin_prefetch(link->outbox.head);
        __builtin_prefetch(link->outbox.tail);
        __builtin_prefetch(link->inbox.tail);
    }
    for (struct link *link = receiver->to_carry; link; link = link->next_to_carry)
        for (struct frame *frame; (frame = frame_take(&link->outbox));)
            link_deliver(link, frame);
}

struct wire *memory_wire_create(void)
{
    struct wire *wire = allocate(1, sizeof *wire);
    wire->carry = carry;
    return wire;
}
