/* blocking.h explains this. */
#include "flow/flow_network.h"
#include "flow/surroundings.h"

/* A survey visits every pipe, so it waits until one in this many has changed its speed. */
enum { PIPES_PER_CHANGE = 8 };
/* Fitted: once the square of its overload is past this, a backlog takes longer to drain. */
static const double DEEP_OVERLOAD = 8;

/* With this many QPs on a link, DCQCN may never keep its queue below the pause threshold. */
enum { QPS_THAT_NEVER_SETTLE = 20 };

/* Congestion control drains a backlog once it has settled. Without it the backlog stays, and so it
 * may before a slow link or a crowded one. */
static mrc_time backlog_end(const struct pipe *pipe)
{
    const struct flow_engine *flow = flow_of(pipe);
    const double settling_ps = flow->congestion.settling_rtts * (double)flow->config->base_rtt_ps;
    const struct resource *full = pipe->is_sending ? pipe_bottleneck(pipe)->resource : NULL;
    const bool is_link = full && full->link != NO_LINK;
    if (settling_ps == 0 ||
        (is_link && (slowdown_of(flow, full->link) > 1 || full->limited >= QPS_THAT_NEVER_SETTLE)))
        return NEVER;
    const double depth = MAX(pipe->most_overload * pipe->most_overload / DEEP_OVERLOAD, 1);
    return pipe->most_overload > 0 ? pipe->part_began + (mrc_time)(settling_ps * depth) : 0;
}

static void pause_link(struct flow_engine *flow, const struct use *use, mrc_time until)
{
    struct blocking *blocking = &flow->blocking;
    struct pause *pause = &blocking->pauses[use->resource - flow->bundles.resources];
    if (pause->survey != blocking->surveys) {
        blocking->paused = reserve(blocking->paused, &blocking->paused_room,
                                   blocking->paused_count + 1, sizeof *blocking->paused);
        blocking->paused[blocking->paused_count++] = (uint32_t)(pause - blocking->pauses);
    } else if (pause->rate <= use->claim->rate) {
        return;
    }
    *pause = (struct pause){use->claim->rate, until, blocking->surveys};
}

static void survey_pipe(struct pipe *pipe)
{
    struct flow_engine *flow = flow_of(pipe);
    flow->blocking.surveyed_pipes++;
    if (pipe->blocked_share > 0) {
        pipe_advance(pipe);
        pipe->blocked_share = 0;
    }
    const mrc_time until = backlog_end(pipe);
    if (!pipe->is_sending || until <= flow->runner->now)
        return;
    for (const struct use *use = pipe_bottleneck(pipe); use->upstream;) {
        use = &pipe->claim.uses[use->upstream - 1];
        pause_link(flow, use, until);
    }
}

static void block_users(const struct resource *resource, const struct pause *pause)
{
    for (const struct use *use = resource->users; use; use = use->next) {
        struct pipe *pipe = CONTAINER_OF(use->claim, struct pipe, claim);
        if (pause->rate >= pipe->claim.rate * (1 - pipe->blocked_share))
            continue;
        pipe_advance(pipe);
        pipe->blocked_share = (float)(1 - pause->rate / pipe->claim.rate);
        pipe->blocked_until = pause->until;
    }
}

void blocking_survey(struct flow_engine *flow)
{
    struct blocking *blocking = &flow->blocking;
    if (!blocking->pauses || blocking->changes < blocking->surveyed_pipes / PIPES_PER_CHANGE)
        return;
    blocking->surveys++;
    blocking->changes = blocking->surveyed_pipes = blocking->paused_count = 0;
    for_each_busy_pipe(flow, survey_pipe);
    for (uint32_t index = 0; index < blocking->paused_count; index++) {
        const uint32_t number = blocking->paused[index];
        block_users(&flow->bundles.resources[number], &blocking->pauses[number]);
    }
}
