/* Doubt for errors whose size no rule predicts.
 *
 * The doubts in congestion.c and spraying.c each follow one known effect. But wherever traffic
 * competes, a collective's ranks are free to drift apart, or a fault has changed the paths, a few
 * runs in a hundred are further off than those effects explain. So a fixed share of all such time
 * is in doubt too. That is its *margin*. */
#pragma once

#include "flow/surroundings.h"

/* For a pipe that has a new rate. Sets the exposures whose names begin with MARGIN. */
void margins_assess(const struct pipe *pipe, struct rivals rivals, float *exposed);
/* For a pipe whose first part has just left. Raises the other doubts, and adds the margins.
 * `tail_ps` is as for doubt_of_part. */
void margins_add(const struct delivery *delivery, const struct pipe *pipe, double tail_ps,
                 double doubt_ps[MRC_DOUBTS]);
