/* Builds an engine from Python's plan, and takes it down. */
#include "connections/dispatcher.h"
#include "engine/capture.h"
#include "engine/engine.h"
#include "flow/flow_engine.h"
#include "nic/nic.h"
#include "port/flow_control.h"
#include "rings/program.h"
#include "switch/switch.h"

#include <stdlib.h>

static uint32_t port_count_of(const struct engine *engine, uint32_t node)
{
    const struct graph *graph = &engine->graph;
    if (node < graph->plan.hosts)
        return graph->plan.planes;
    return graph->nodes[(node - graph->plan.hosts) % graph->switches].port_count;
}

static void lay_cables(struct engine *engine, const struct mrc_cable_plan *cables)
{
    for (uint32_t index = 0; index < engine->link_count; index++) {
        const struct mrc_cable_plan *cable = &cables[index / 2];
        struct link *link = &engine->links[index];
        struct link *back = &engine->links[index ^ 1];
        link->from = back->to = &engine->nodes[cable->nodes[index % 2]];
        link->from_port = back->to_port = cable->ports[index % 2];
        link->from->ports[link->from_port] = (struct node_port){.in = back, .out = link};
        link->latency_ps = cable->latency_ps;
        link->random = random_stream(engine->config.seed, STREAM_LINK, index);
        link_set_rate(link, cable->rate_bps);
    }
}

/* A NIC's port without a cable gets a link that loses every frame, so no other code need check. */
static void cap_unplugged_ports(struct engine *engine)
{
    const struct mrc_impairment dead = {.loss = 1, .rate_bps = engine->config.link_rate_bps};
    struct link *link = engine->links + engine->link_count;
    for (struct node *host = engine->nodes; host < engine->nodes + engine->config.hosts; host++) {
        for (uint32_t port = 0; port < engine->config.planes; port++) {
            if (host->ports[port].out)
                continue;
            link->from = link->to = host;
            link->from_port = link->to_port = (uint16_t)port;
            link_impair(link, &dead);
            host->ports[port] = (struct node_port){.in = link, .out = link};
            link++;
        }
    }
}

/* The length of `links`, in which those of unplugged ports come last. */
static size_t count_with_unplugged(const struct engine *engine)
{
    return engine->link_count + (size_t)engine->graph.unplugged_ports;
}

static int compare_cables(const void *wanted, const void *listed)
{
    const struct mrc_cable_plan *cable = wanted;
    const struct mrc_long_cable *kind = listed;
    if (cable->latency_ps != kind->latency_ps)
        return cable->latency_ps < kind->latency_ps ? -1 : 1;
    return (cable->rate_bps > kind->rate_bps) - (cable->rate_bps < kind->rate_bps);
}

static const struct mrc_long_cable *find_long_cable(const struct mrc_distance_config *distance,
                                                    const struct mrc_cable_plan *cable)
{
    if (!distance->cable_count)
        return NULL;
    return bsearch(cable, distance->cables, distance->cable_count, sizeof *distance->cables,
                   compare_cables);
}

static void copy_long_cables(struct engine *engine)
{
    struct mrc_distance_config *distance = &engine->config.distance;
    if (!distance->cable_count)
        return;
    const size_t size = distance->cable_count * sizeof *distance->cables;
    distance->cables = engine->long_cables = memcpy(allocate(1, size), distance->cables, size);
}

static struct port_plan plan_of_port(const struct engine *engine, const struct mrc_graph_plan *plan,
                                     const struct link *out)
{
    const size_t index = (size_t)(out - engine->links), far = !(index % 2);
    if (index >= engine->link_count)
        return (struct port_plan){.rate_bps = engine->config.link_rate_bps};
    const struct mrc_cable_plan *cable = &plan->cables[index / 2];
    const uint32_t nic_port = cable->nodes[far] < plan->hosts ? cable->ports[far] : 0;
    return (struct port_plan){
        .station = station_of_nic_port(plan->nodes[cable->nodes[far]].station, nic_port),
        .usid = cable->usids[far],
        .rate_bps = cable->rate_bps,
        .long_cable = find_long_cable(&engine->config.distance, cable),
    };
}

static void create_device(const struct engine *engine, const struct mrc_graph_plan *graph_plan,
                          struct node *node)
{
    const uint32_t port_count = port_count_of(engine, node->index);
    struct port_plan *ports = allocate(port_count, sizeof *ports);
    for (uint32_t port = 0; port < port_count; port++)
        ports[port] = plan_of_port(engine, graph_plan, node->ports[port].out);
    const struct device_plan plan = {&engine->config, &graph_plan->nodes[node->index], node->index,
                                     port_count, ports};
    const bool is_host = node->index < graph_plan->hosts;
    const bool is_external = is_host && graph_plan->is_external[node->index];
    if (is_external)
        node->device = external_host_create(&plan);
    else
        node->device = is_host ? nic_create(&plan) : switch_create(&plan);
    /* A lossy switch with a shared buffer limits its egress queues instead. */
    const struct mrc_config *config = &engine->config;
    const bool limits_egress = node->device->buffer && config->flow.control == MRC_FLOW_NONE &&
                               !config->switches.fixed_limits;
    if (config->flow.buffer_bytes && !is_external && !limits_egress)
        flow_attach(node->device, &plan);
    free(ports);
}

/* A policy that was compiled against the first header ends before `state_bytes`. */
static void adopt_path_policy(struct engine *engine, const struct mrc_path_policy *policy)
{
    const size_t size =
        policy->abi == 1 ? offsetof(struct mrc_path_policy, state_bytes) : sizeof *policy;
    engine->config.path_policy = memcpy(&engine->path_policy, policy, size);
}

static void build_nodes(struct engine *engine, const struct mrc_config *config,
                        const struct mrc_graph_plan *plan)
{
    adopt_path_policy(engine, config->path_policy);
    engine->link_count = 2 * plan->cable_count;
    engine->links = allocate_aligned(count_with_unplugged(engine), sizeof *engine->links);
    engine->nodes = allocate(plan->node_count, sizeof *engine->nodes);
    engine->running = allocate(plan->node_count, sizeof *engine->running);
    engine->workers = workers_create(config->threads);
    frame_pool_init(&engine->pool);
    engine->caches = allocate(config->threads, sizeof *engine->caches);
    engine->gatherers = allocate(config->threads, sizeof *engine->gatherers);
    for (uint32_t worker = 0; worker < config->threads; worker++)
        engine->caches[worker].pool = &engine->pool;

    for (uint32_t index = 0; index < plan->node_count; index++) {
        struct node *node = &engine->nodes[index];
        node->index = index;
        node->ports = allocate(port_count_of(engine, index), sizeof *node->ports);
    }
    lay_cables(engine, plan->cables);
    cap_unplugged_ports(engine);
    for (uint32_t index = 0; index < plan->node_count; index++) {
        create_device(engine, plan, &engine->nodes[index]);
        node_init(&engine->nodes[index]);
        engine_leave(engine, index);
    }
    sides_arrange(engine, true);
}

/* With `sizes` it is the flow engine. */
static bool try_build(struct engine *engine, const struct mrc_config *config,
                      const struct mrc_graph_plan *plan, const struct mrc_packet_sizes *sizes)
{
    ENGINE_CALL(engine, false);
    engine->config = *config;
    engine->config.graph = &engine->graph;
    copy_long_cables(engine);
    graph_build(&engine->graph, plan, config->routing);
    engine->notices = engine->for_python = RING_OF(struct mrc_notice);
    engine->wire = memory_wire_create();
    for (unsigned side = 0; side < SIDES; side++)
        side_init(&engine->sides[side], sizes ? 0 : plan->node_count);
    engine->longest_window_ps = config->window_ps;
    if (sizes) {
        engine->flow = allocate(1, sizeof *engine->flow);
        flow_engine_build(engine->flow, engine, plan, sizes);
    } else {
        build_nodes(engine, config, plan);
    }
    return true;
}

static struct engine *create(const struct mrc_config *config, const struct mrc_graph_plan *plan,
                             const struct mrc_packet_sizes *sizes)
{
    checks_read_environment();
    struct engine *engine = calloc(1, sizeof *engine);
    if (engine && !try_build(engine, config, plan, sizes)) {
        mrc_engine_destroy(engine);
        return NULL;
    }
    return engine;
}

struct engine *mrc_engine_create(const struct mrc_config *config, const struct mrc_graph_plan *plan)
{
    return create(config, plan, NULL);
}

struct engine *mrc_flow_engine_create(const struct mrc_config *config,
                                      const struct mrc_graph_plan *plan,
                                      const struct mrc_packet_sizes *sizes)
{
    return create(config, plan, sizes);
}

void mrc_engine_use_veth(struct engine *engine, const int *sockets, const int *ifindexes)
{
    ENGINE_CALL(engine, );
    for (uint32_t index = 0; index < engine->link_count; index++) {
        engine->links[index].from_ifindex = ifindexes[index];
        engine->links[index].to_ifindex = ifindexes[index ^ 1];
    }
    struct wire *veth = veth_wire_create(sockets, engine->graph.plan.node_count);
    free(engine->wire);
    engine->wire = veth;
}

void mrc_engine_stop(struct engine *engine)
{
    if (!engine->workers)
        return;
    workers_destroy(engine->workers);
    engine->workers = NULL;
    frame_pool_free(&engine->pool);
}

/* Taking down a QP may itself allocate. If that fails, the rest of this node is leaked. */
static void try_free_node(struct node *node)
{
    _Atomic bool failed = false;
    RETURN_IF_OUT_OF_MEMORY(&failed, );
    node_free(node);
}

/* The engine may be only partly built. */
void mrc_engine_destroy(struct engine *engine)
{
    mrc_engine_stop(engine);
    while (engine->captures)
        mrc_capture_close(engine, engine->captures);
    for (uint32_t index = 0; engine->nodes && index < engine->graph.plan.node_count; index++)
        try_free_node(&engine->nodes[index]);
    for (size_t index = 0; engine->links && index < count_with_unplugged(engine); index++)
        link_release(&engine->links[index]);
    runner_free_schedules(&engine->runner);
    flow_engine_free(engine->flow);
    runner_free(&engine->runner);
    dispatcher_free(engine->dispatcher);
    for (unsigned side = 0; side < SIDES; side++)
        side_free(&engine->sides[side]);
    faults_free(&engine->faults);
    ring_clear(&engine->log.events);
    ring_clear(&engine->notices);
    ring_clear(&engine->for_python);
    programs_free(engine->programs);
    free(engine->wire);
    free(engine->long_cables);
    free(engine->fresh);
    for (uint32_t worker = 0; engine->gatherers && worker < engine->config.threads; worker++)
        gatherer_free(&engine->gatherers[worker]);
    free(engine->gatherers);
    free(engine->caches);
    free(engine->running);
    free(engine->nodes);
    free(engine->links);
    graph_free(&engine->graph);
    free(engine);
}
