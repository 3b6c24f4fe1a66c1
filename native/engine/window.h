/* The two steps by which the clock advances: one side's nodes run, or frames cross the wire. */
#pragma once

#include "engine/engine.h"

/* Takes the events of the side's nodes that are due before `end`. */
void window_run(struct engine *engine, struct side *side, mrc_time end);
/* Carries the frames that wait for the wire to the side's nodes. */
void window_transfer(struct engine *engine, struct side *side);
