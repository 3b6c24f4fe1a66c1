/* Dividing the nodes into two sides. */
#include "engine/engine.h"

#include <stdlib.h>

enum { NO_SIDE = SIDES };

void side_init(struct side *side, uint32_t node_count)
{
    side->transfer_due = NEVER;
    agenda_init(&side->agenda, node_count);
    side->receivers = (struct node **)allocate(node_count, sizeof(void *));
}

void side_free(struct side *side)
{
    agenda_free(&side->agenda);
    free((void *)side->receivers);
}

/* Searches outward from the hosts, and puts each node opposite its neighbours. False if two
 * neighbours end up on one side, or if no host can reach some switch. */
static bool divide(struct engine *engine)
{
    const uint32_t node_count = engine->graph.plan.node_count;
    uint32_t *found = engine->running, found_count = 0;
    for (uint32_t index = 0; index < node_count; index++) {
        engine->nodes[index].side = engine->nodes[index].is_host ? 0 : NO_SIDE;
        if (engine->nodes[index].is_host)
            found[found_count++] = index;
    }
    for (uint32_t place = 0; place < found_count; place++) {
        const struct node *node = &engine->nodes[found[place]];
        for (uint32_t port = 0; port < node->port_count; port++) {
            struct node *neighbour = node->ports[port].out->to;
            if (neighbour->side == NO_SIDE) {
                neighbour->side = !node->side;
                found[found_count++] = neighbour->index;
            }
            /* A port without a cable leads back to its own node, and loses every frame. */
            if (neighbour->side == node->side && node->ports[port].in != node->ports[port].out)
                return false;
        }
    }
    return found_count == node_count;
}

void sides_arrange(struct engine *engine, bool may_divide)
{
    CHECK(!engine->sides[0].receiver_count && !engine->sides[1].receiver_count);
    const bool is_divided = may_divide && divide(engine);
    for (uint32_t index = 0; index < engine->graph.plan.node_count; index++) {
        struct node *node = &engine->nodes[index];
        node->side = is_divided ? node->side : 0;
        struct agenda *other = &engine->sides[!node->side].agenda;
        if (agenda_time(other, index) != NEVER)
            agenda_set(other, index, NEVER);
        sides_reschedule(engine->sides, node);
    }
    /* What a node sends needs one latency to reach the other side, and one more to cause anything
     * on its own. A notice from a NIC may stop the clock, so no window may last beyond its delay.
     */
    const struct mrc_config *config = &engine->config;
    engine->longest_window_ps =
        is_divided ? MIN(2 * config->window_ps, config->nic_latency_ps) : config->window_ps;
}
