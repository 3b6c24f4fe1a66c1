/* The exposures (see congestion.h) that only MRC and UET have, as they spray under NSCC. */
#pragma once

#include "flow/surroundings.h"

/* Adds to `exposed`, which has TO_OVERLOAD already. Returns the part of the rate that is wasted. */
double spraying_assess(const struct pipe *pipe, struct rivals rivals, float *exposed);
/* Whether the path policy is one that the routes stand for. */
bool spraying_has_usual_policy(const struct flow_engine *flow);
