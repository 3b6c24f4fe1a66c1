/* Captures: pcapng packet blocks for the frames that arrive on chosen links. Python writes them
 * out, so a slow reader or a full disk is never the engine's concern. */
#pragma once

#include "engine/engine.h"

/* Records what the running nodes are about to take in, before they change it. */
void captures_record(struct engine *engine);
bool captures_are_full(const struct engine *engine);
