/* A link's digest covers each frame's time, length, headers and last bytes. Those hold the iCRC,
 * and so the payload. It shows that two runs differ; it is no defence against someone who wants
 * them to look alike. */
#include "engine/tally.h"

enum { ROUND_BYTES = 16 };
/* Two frames are hashed side by side this far. A SACK with the default headers is just longer. */
enum { PAIRED_BYTES = 11 * ROUND_BYTES };

/* Of a frame's even words, and of its odd ones. */
struct hashes {
    uint64_t even, odd;
};

static ALWAYS_INLINE uint64_t absorb(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9E3779B97F4A7C15;
    return hash ^ hash >> 32;
}

static ALWAYS_INLINE struct hashes begin(struct frame *frame)
{
    frame_forbid_from(frame, frame->length);
    return (struct hashes){absorb(1, (uint64_t)frame->time),
                           absorb(frame->length, le64toh(frame_ending(frame)))};
}

static ALWAYS_INLINE struct hashes absorb_round(struct hashes hashes, const uint8_t *bytes)
{
    return (struct hashes){absorb(hashes.even, load_le64(bytes)),
                           absorb(hashes.odd, load_le64(bytes + 8))};
}

static ALWAYS_INLINE struct hashes absorb_range(struct hashes hashes, const uint8_t *bytes,
                                                size_t at, size_t end)
{
#pragma GCC unroll 16
    for (; at + ROUND_BYTES <= end; at += ROUND_BYTES)
        hashes = absorb_round(hashes, bytes + at);
    if (at + 8 <= end)
        hashes.even = absorb(hashes.even, load_le64(bytes + at));
    return hashes;
}

/* `hashes` has the frame's bytes before `at`. */
static ALWAYS_INLINE void finish(const struct mrc_sampling *sampling, struct link *link,
                                 const struct frame *frame, struct hashes hashes, size_t at)
{
    /* With a constant length the compiler leaves no loop, whose end the CPU might guess wrong. */
    hashes = frame->length >= FRAME_HEADER_BYTES
                 ? absorb_range(hashes, frame->bytes, at, FRAME_HEADER_BYTES)
                 : absorb_range(hashes, frame->bytes, at, frame->length);
    link->digest = absorb(absorb(link->digest, hashes.even), hashes.odd);
    link->frames++;
    link->bytes += frame->length;
    series_add(&link->load, SERIES_SUM, sampling, frame->time, frame->length);
}

void tally_frame(const struct mrc_sampling *sampling, struct link *link, struct frame *frame)
{
    finish(sampling, link, frame, begin(frame), 0);
}

/* Each multiplication waits for the one before it, so one frame alone leaves the CPU half idle. */
void tally_two_frames(const struct mrc_sampling *sampling, struct link *const links[2],
                      struct frame *const frames[2])
{
    if (MIN(frames[0]->length, frames[1]->length) < PAIRED_BYTES) {
        tally_frame(sampling, links[0], frames[0]);
        tally_frame(sampling, links[1], frames[1]);
        return;
    }
    struct hashes first = begin(frames[0]), second = begin(frames[1]);
#pragma GCC unroll 16
    for (size_t at = 0; at < PAIRED_BYTES; at += ROUND_BYTES) {
        first = absorb_round(first, frames[0]->bytes + at);
        second = absorb_round(second, frames[1]->bytes + at);
    }
    finish(sampling, links[0], frames[0], first, PAIRED_BYTES);
    finish(sampling, links[1], frames[1], second, PAIRED_BYTES);
}
