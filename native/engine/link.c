/* What a link does to a frame: time and faults. */
#include "engine/link.h"

#include "base/compact.h"
#include "engine/node.h"
#include "engine/rules.h"
#include "packet/envelope.h"

#include <stdlib.h>

enum { MAX_STRAYS = 4096 };

struct link_extras *link_extras(struct link *link)
{
    if (!link->extras)
        link->extras = allocate(1, sizeof *link->extras);
    return link->extras;
}

void link_release(struct link *link)
{
    series_clear(&link->load);
    if (link->extras)
        free((void *)link->extras->rules);
    free(link->extras);
}

void link_set_rate(struct link *link, uint64_t rate_bps)
{
    link->ps_per_byte = (8000000000000ULL << 16) / rate_bps;
}

void link_impair(struct link *link, const struct mrc_impairment *impairment)
{
    link_extras(link)->impairment = *impairment;
    link_set_rate(link, impairment->rate_bps);
    link_review_trouble(link);
}

void link_review_trouble(struct link *link)
{
    const struct link_extras *extras = link_extras(link);
    const struct mrc_impairment *fault = &extras->impairment;
    link->troubled = extras->rule_count || extras->cuts || fault->loss > 0 ||
                     fault->corruption > 0 || fault->extra_ps || fault->jitter_ps;
}

static void post(struct link *link, struct frame *frame, mrc_time arrival)
{
    if (!link->outbox.head && !link->awaits_wire)
        node_note_sent(link->from, link);
    frame->time = arrival;
    if (frame->length >= SMALL_FRAME_BYTES)
        frame_ending(frame); /* while a new frame is still in the cache */
    frame_append(&link->outbox, frame);
}

/* Faults never reorder: a frame waits for the one before it, also when a delay has just ended. */
static mrc_time in_order(struct link *link, mrc_time arrival)
{
    return link->last_arrival = MAX(arrival, link->last_arrival);
}

static void transmit_troubled(struct link *link, const struct mrc_config *config,
                              struct frame_cache *frames, struct frame *frame, mrc_time arrival)
{
    struct link_extras *extras = link->extras;
    const struct mrc_impairment *fault = &extras->impairment;
    struct verdict verdict = rules_apply(link, config, frame);
    if (verdict.drop || random_chance(&link->random, extras->cuts ? 1 : fault->loss)) {
        extras->fault_dropped++;
        frame_free(frames, frame);
        return;
    }
    if (random_chance(&link->random, fault->corruption)) {
        frame = frame_expand(frames, frame);
        uint32_t bit = random_below(&link->random, frame->length * 8);
        frame->bytes[bit / 8] ^= 1 << bit % 8;
        frame->ending_length = 0;
        extras->corrupted++;
    }
    arrival += fault->extra_ps;
    if (fault->jitter_ps)
        arrival += (mrc_time)(random_fraction(&link->random) * (double)fault->jitter_ps);
    arrival = in_order(link, arrival) + verdict.delay_ps;
    link->reordered |= verdict.delay_ps != 0;
    if (verdict.duplicate)
        frame = frame_expand(frames, frame);
    post(link, frame, arrival);
    if (verdict.duplicate)
        post(link, frame_from(frames, frame->bytes, frame->length), arrival);
}

void link_transmit(struct link *link, const struct mrc_config *config, struct frame_cache *frames,
                   struct frame *frame, mrc_time now)
{
    CHECK(now >= link->busy_until);
    uint64_t on_wire = frame->length + ETH_OVERHEAD_BYTES;
    link->busy_until = now + (mrc_time)((on_wire * link->ps_per_byte + 0xFFFF) >> 16);
    mrc_time arrival = link->busy_until + link->latency_ps;
    if (link->troubled)
        transmit_troubled(link, config, frames, frame, arrival);
    else
        post(link, frame, in_order(link, arrival));
}

void link_deliver(struct link *link, struct frame *frame)
{
    struct frame_list *inbox = &link->inbox;
    frame->crossed = false;
    if (!inbox->head || inbox->tail->time <= frame->time) {
        frame_append(inbox, frame);
    } else {
        struct frame **at = &inbox->head;
        while ((*at)->time <= frame->time)
            at = &(*at)->next;
        frame->next = *at;
        *at = frame;
    }
    if (inbox->head == frame)
        node_set_arrival(link->to, link->to_port, frame->time);
}

void link_deliver_outbox(struct link *link)
{
    if (link->reordered) {
        for (struct frame *frame; (frame = frame_take(&link->outbox));)
            link_deliver(link, frame);
        return;
    }
    if (!link->inbox.head)
        node_set_arrival(link->to, link->to_port, link->outbox.head->time);
    *(link->inbox.head ? &link->inbox.tail->next : &link->inbox.head) = link->outbox.head;
    link->inbox.tail = link->outbox.tail;
    link->outbox.head = NULL;
}

bool link_add_stray(struct link *link, struct frame *frame)
{
    struct link_extras *extras = link_extras(link);
    if (extras->stray_count == MAX_STRAYS)
        return false;
    frame_append(&extras->strays, frame);
    link->has_strays = true;
    extras->stray_count++;
    return true;
}

struct frame *link_take_stray(struct link *link)
{
    link->has_strays = --link->extras->stray_count != 0;
    return frame_take(&link->extras->strays);
}
