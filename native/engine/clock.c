/* Fabric time: which window or transfer comes next, and when the clock must stop. */
#include "engine/capture.h"
#include "engine/window.h"
#include "host/host.h"

enum { STEPS_PER_CLOCK_READING = 64 };

void engine_transfer_early(struct engine *engine)
{
    for (struct side *side = engine->sides; side < engine->sides + SIDES; side++)
        if (side->transfer_due - engine->now <= engine->config.window_ps / 4)
            window_transfer(engine, side);
}

/* A capture lists frames in time order, so while one is open all nodes run in the same windows. */
static void follow_captures(struct engine *engine)
{
    if (engine->was_capturing == (engine->captures != NULL))
        return;
    engine->was_capturing = engine->captures;
    for (struct side *side = engine->sides; side < engine->sides + SIDES; side++)
        window_transfer(engine, side);
    sides_arrange(engine, !engine->captures);
}

static mrc_time next_notice(const struct engine *engine)
{
    const struct mrc_notice *notice = ring_first(&engine->notices);
    return notice ? notice->time : NEVER;
}

static mrc_time nodes_due(const struct engine *engine)
{
    return MIN(side_due(&engine->sides[0]), side_due(&engine->sides[1]));
}

/* Whether the schedules' next event may be handled now: no node can still cause an earlier one. */
static bool runner_may_step(const struct engine *engine, mrc_time due, mrc_time stop)
{
    const mrc_time next = runner_next(&engine->runner);
    return next != NEVER && next <= stop && next - engine->longest_window_ps < due;
}

/* Takes one step for the side that is due first, which must be before `stop`. */
static void step_toward(struct engine *engine, mrc_time stop)
{
    const bool second_is_due = side_due(&engine->sides[1]) < side_due(&engine->sides[0]);
    struct side *side = &engine->sides[second_is_due];
    const mrc_time other_due = side_due(&engine->sides[!second_is_due]);
    mrc_time end = MIN(side_due(side) + engine->longest_window_ps, stop);
    if (other_due < end)
        end = MIN(end, other_due + engine->config.window_ps);
    /* Frames cross the wire only when the first is due, so a window cut short costs no transfer. */
    if (side->transfer_due < end)
        window_transfer(engine, side);
    else
        window_run(engine, side, end);
}

static bool budget_is_spent(const struct engine *engine, int64_t wall_limit)
{
    return wall_ns() > wall_limit || captures_are_full(engine);
}

/* Not inlined, since compilers optimise little in a function that calls setjmp. */
__attribute__((noinline)) static enum mrc_stop run(struct engine *engine, mrc_time until,
                                                   int64_t budget_wall_ns)
{
    const int64_t wall_limit = wall_ns() + budget_wall_ns;
    for (uint32_t steps = 0; !engine->wire->error;) {
        const mrc_time due = nodes_due(engine);
        const mrc_time called_for = MIN(until, next_notice(engine));
        const mrc_time stop = MIN(called_for, timers_next(&engine->faults.timers));
        if (runner_may_step(engine, due, stop)) {
            runner_step(&engine->runner);
            if (++steps % STEPS_PER_CLOCK_READING == 0 && budget_is_spent(engine, wall_limit))
                return MRC_STOP_BUDGET;
        } else if (due < stop) {
            step_toward(engine, stop);
            if (budget_is_spent(engine, wall_limit))
                return MRC_STOP_BUDGET;
        } else if (called_for == NEVER && mrc_engine_next_due(engine) == NEVER) {
            return MRC_STOP_IDLE;
        } else {
            engine->now = MAX(engine->now, stop);
            faults_advance(engine);
            if (engine->now >= until || !host_catch_up(engine, wall_limit))
                return MRC_STOP_DUE;
            if (budget_is_spent(engine, wall_limit))
                return MRC_STOP_BUDGET;
        }
    }
    return MRC_STOP_FAILED;
}

enum mrc_stop mrc_engine_run(struct engine *engine, mrc_time until, int64_t budget_wall_ns)
{
    ENGINE_CALL(engine, MRC_STOP_FAILED);
    follow_captures(engine);
    const enum mrc_stop stop = run(engine, until, budget_wall_ns);
    /* When the budget runs out, one side may be behind. Python must find all nodes at one time. */
    while (nodes_due(engine) < engine->now && !engine->wire->error)
        step_toward(engine, engine->now);
    host_deliver(engine);
    return stop;
}

mrc_time mrc_engine_now(const struct engine *engine)
{
    return engine->now;
}

mrc_time mrc_engine_next_due(const struct engine *engine)
{
    return MIN(MIN(nodes_due(engine), next_notice(engine)), runner_next(&engine->runner));
}

int mrc_engine_errno(const struct engine *engine)
{
    return engine->wire->error;
}

bool mrc_engine_out_of_memory(const struct engine *engine)
{
    return engine->out_of_memory;
}
