/* Rules that hit chosen packets on a link, for exact tests. */
#pragma once

#include "engine/link.h"

struct verdict {
    bool drop, duplicate;
    mrc_time delay_ps;
};

/* Trims and marks the frame in place; the rest is left to the link. */
struct verdict rules_apply(struct link *link, const struct mrc_config *config, struct frame *frame);
