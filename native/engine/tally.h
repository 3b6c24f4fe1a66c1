/* Counting the frames that have crossed a link: its counters, its load and its digest. */
#pragma once

#include "engine/link.h"

void tally_frame(const struct mrc_sampling *sampling, struct link *link, struct frame *frame);
/* The same for two frames, in this order. It takes little longer than for one. */
void tally_two_frames(const struct mrc_sampling *sampling, struct link *const links[2],
                      struct frame *const frames[2]);
