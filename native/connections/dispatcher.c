/* QP numbers, and the queue of notices on their way to connections. */
#include "connections/dispatcher.h"

#include "connections/connection.h"
#include "connections/qp_numbers.h"
#include "engine/engine.h"
#include "nic/nic.h"

#include <stdlib.h>

struct dispatcher {
    struct engine *engine;
    struct ring notices;       /* in time order */
    struct runner_timer timer; /* for the first of them */
    struct {
        struct table ends;    /* by QP number */
        uint32_t qps_made[2]; /* for shared connections, and for reserved ones */
    } hosts[];
};

static struct table_entry *find_end(const struct dispatcher *dispatcher, uint32_t host,
                                    uint32_t qpn)
{
    return dispatcher ? table_find(&dispatcher->hosts[host].ends, qpn) : NULL;
}

static void deliver_notices(struct runner_timer *timer)
{
    struct dispatcher *dispatcher = CONTAINER_OF(timer, struct dispatcher, timer);
    struct runner *runner = &dispatcher->engine->runner;
    for (const struct mrc_notice *first; (first = ring_first(&dispatcher->notices));) {
        const struct mrc_notice notice = *first;
        if (notice.time > runner->now) {
            runner_set_urgent_timer(runner, timer, notice.time);
            return;
        }
        dispatcher->notices.head++;
        struct table_entry *entry = find_end(dispatcher, notice.host, notice.qpn);
        if (entry) /* else its schedule is gone */
            connection_handle_notice(CONTAINER_OF(entry, struct end, entry), &notice);
    }
}

struct dispatcher *dispatcher_create(struct engine *engine)
{
    struct dispatcher *dispatcher =
        allocate(1, sizeof *dispatcher + engine->config.hosts * sizeof *dispatcher->hosts);
    dispatcher->engine = engine;
    dispatcher->notices = RING_OF(struct mrc_notice);
    dispatcher->timer.fire = deliver_notices;
    return dispatcher;
}

void dispatcher_free(struct dispatcher *dispatcher)
{
    if (!dispatcher)
        return;
    for (uint32_t host = 0; host < dispatcher->engine->config.hosts; host++)
        table_free(&dispatcher->hosts[host].ends);
    ring_clear(&dispatcher->notices);
    free(dispatcher);
}

static bool is_taken(const struct dispatcher *dispatcher, uint32_t host, uint32_t qpn)
{
    const struct nic *nic = nic_of(dispatcher->engine->nodes[host].device);
    return find_end(dispatcher, host, qpn) || table_find(&nic->qps, qpn);
}

void dispatcher_add(struct dispatcher *dispatcher, uint32_t host, struct table_entry *entry,
                    bool is_reserved)
{
    uint32_t *made = &dispatcher->hosts[host].qps_made[is_reserved];
    do
        entry->key = qpn_in_order(host, (*made)++, is_reserved);
    while (is_taken(dispatcher, host, entry->key));
    table_add(&dispatcher->hosts[host].ends, entry);
}

void dispatcher_add_from(struct dispatcher *dispatcher, uint32_t host, struct table_entry *entry,
                         uint32_t qpn)
{
    while (is_taken(dispatcher, host, qpn))
        qpn = qpn + 1 < QPN_END ? qpn + 1 : MRC_FIRST_SCHEDULE_QPN;
    entry->key = qpn;
    table_add(&dispatcher->hosts[host].ends, entry);
}

void dispatcher_remove(struct dispatcher *dispatcher, uint32_t host, struct table_entry *entry)
{
    table_remove(&dispatcher->hosts[host].ends, entry);
}

bool dispatcher_takes(struct dispatcher *dispatcher, const struct mrc_notice *notice)
{
    const bool is_resend = notice->kind == MRC_NOTICE_RESENT;
    const bool is_only_ours = is_resend || notice->kind == MRC_NOTICE_COMPLETION;
    if (!(is_only_ours || notice->kind == MRC_NOTICE_FAILED) ||
        !find_end(dispatcher, notice->host, notice->qpn))
        return is_resend;
    if (!ring_first(&dispatcher->notices))
        runner_set_urgent_timer(&dispatcher->engine->runner, &dispatcher->timer, notice->time);
    *(struct mrc_notice *)ring_push(&dispatcher->notices) = *notice;
    return is_only_ours;
}

bool mrc_schedules_have_qp(const struct engine *engine, uint32_t host, uint32_t qpn)
{
    return find_end(engine->dispatcher, host, qpn);
}
