/* Threads that share out a list of independent items. The caller works too, as worker 0. */
#pragma once

#include <stdint.h>

struct workers;

typedef void worker_job(void *context, uint32_t item, uint32_t worker);

struct workers *workers_create(uint32_t count);
void workers_destroy(struct workers *workers);
/* Returns once every item is done. It never waits for a thread that has not begun one. */
void workers_share(struct workers *workers, worker_job *job, void *context, uint32_t items);
