/* A frame that carries the pattern waits folded: a small frame holds its start and its ending, and
 * the payload between them follows from its start. So frames in flight take a fourteenth of the
 * memory. Whoever needs the rest unfolds it first. */
#pragma once

#include "base/frame.h"

static inline bool frame_is_folded(const struct frame *frame)
{
    return frame->length > frame_capacity(frame->size);
}

/* Both take the frame over, and return the one that stands for it. */

/* From `word_at`, where a word of the pattern begins, to its last eight bytes, it is pattern. */
struct frame *frame_fold(struct frame_cache *cache, struct frame *frame, uint32_t word_at);
struct frame *frame_unfold(struct frame_cache *cache, struct frame *frame);

/* Its first `length` bytes, whether it is folded or not. */
void frame_copy_out(const struct frame *frame, uint8_t *out, uint32_t length);
/* Whether the two have the same bytes. Only the first may be folded. */
bool frame_equals(const struct frame *frame, const struct frame *whole);
