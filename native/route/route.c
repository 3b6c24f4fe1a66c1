/* Follows paths through the graph's tables. */
#include "route/route.h"

#include "route/detour.h"

/* Where planes are joined, a path could end at any port of the peer. Each port of one host is
 * paired with one of the other, so that the two can use their whole rate and a dead port cuts the
 * paths of one plane only. The pairing is the rotation with the shortest paths in all.
 *
 * Lossless links would rather have paths of even lengths: on ZCube those are all one cable long,
 * and so cannot deadlock. */
static uint32_t rotation(const struct graph *graph, uint32_t host, uint32_t peer)
{
    if (!graph->plan.planes_are_joined)
        return 0;
    const uint32_t ports = graph->ports;
    const struct attachment *lower = graph_attachment(graph, MIN(host, peer), 0);
    const struct attachment *higher = graph_attachment(graph, MAX(host, peer), 0);
    uint32_t best = 0, least = UINT32_MAX;
    for (uint32_t turn = 0; turn < ports; turn++) {
        uint32_t total = 0;
        for (uint32_t port = 0; port < ports; port++) {
            const uint32_t cables =
                graph_distance(graph, lower[port].leaf, &higher[(port + turn) % ports]);
            total += graph->plan.pairs_ports_evenly ? cables * cables : cables;
        }
        if (total < least)
            least = total, best = turn;
    }
    return host < peer || !best ? best : ports - best;
}

uint32_t route_far_plane(const struct graph *graph, uint32_t host, uint32_t plane, uint32_t peer)
{
    const uint32_t turn = rotation(graph, host, peer);
    return turn ? (plane + turn) % graph->ports : plane;
}

/* The two ends of the paths from one port. `first` is NULL if there is no path. */
struct span {
    const struct attachment *start, *goal;
    const struct next_hops *first;
};

static inline struct span span_of(const struct graph *graph, uint32_t host, uint32_t plane,
                                  uint32_t peer)
{
    struct span span = {graph_attachment(graph, host, plane),
                        graph_attachment(graph, peer, route_far_plane(graph, host, plane, peer)),
                        NULL};
    if (graph_distance(graph, span.start->leaf, span.goal) < MRC_MAX_PATH_SWITCHES)
        span.first = graph_next_hops(graph, span.start->leaf, span.goal);
    return span;
}

static inline bool trace_if_detour(const struct graph *graph, uint32_t host, struct route route,
                                   struct trace *trace)
{
    return detour_is_tagged(graph, route.ev) &&
           detour_trace(graph, host, route, trace, &(uint32_t){0});
}

void route_trace(const struct graph *graph, uint32_t host, struct route route, struct trace *trace)
{
    if (trace_if_detour(graph, host, route, trace))
        return;
    const struct span span = span_of(graph, host, route.plane, route.peer);
    trace->count = trace->via.count = 0;
    if (!span.first)
        return;
    trace_begin(graph, route.plane, span.start, trace);
    const struct next_hops *set = span.first;
    for (uint32_t hop = 0; set->count; hop++) {
        const struct step *step = &set->steps[route_choice(graph, route.ev, hop, set->count)];
        trace_take(graph, step, trace);
        set = graph_next_hops(graph, step->next, span.goal);
    }
    trace_end(span.goal, trace);
}

void route_prefetch(const struct graph *graph, uint32_t host, uint32_t peer, unsigned step)
{
    enum { MOST_ENTRIES = 128 };
    const struct attachment *start = graph_attachment(graph, host, 0);
    const struct attachment *goal = graph_attachment(graph, peer, 0);
    if (step == 0) {
        prefetch_line(start);
        prefetch_line(goal);
    } else if (start->leaf != NO_SWITCH && goal->leaf != NO_SWITCH) {
        const struct next_hops **row = &graph->table[(size_t)goal->row * graph->switches];
        /* Which spines the next packets will cross is not known yet. */
        if (graph->switches <= MOST_ENTRIES) {
            prefetch((const void *)row, graph->switches * sizeof(void *));
        } else {
            prefetch_line((const void *)&row[start->leaf]);
            prefetch_line((const void *)&row[goal->leaf]);
        }
    }
}

bool route_first_hop(const struct graph *graph, uint32_t host, struct route route, struct hop *hop)
{
    struct trace trace;
    if (trace_if_detour(graph, host, route, &trace)) {
        if (trace.count > 1)
            *hop = trace.hops[0];
        return trace.count > 1;
    }
    const struct span span = span_of(graph, host, route.plane, route.peer);
    if (!span.first || !span.first->count)
        return false;
    const uint32_t choice = route_choice(graph, route.ev, 0, span.first->count);
    *hop = (struct hop){.at = span.start->leaf, .port = span.first->steps[choice].port};
    return true;
}

uint32_t route_cables(const struct graph *graph, uint32_t host, struct route route,
                      uint32_t cables[MRC_MAX_USIDS])
{
    struct trace trace;
    route_trace(graph, host, route, &trace);
    if (!trace.count)
        return 0;
    const struct attachment *start = graph_attachment(graph, host, route.plane);
    cables[0] = graph_cable(graph, trace.copy, start->leaf, start->port);
    for (uint32_t hop = 0; hop < trace.count; hop++)
        cables[hop + 1] = graph_cable(graph, trace.copy, trace.hops[hop].at, trace.hops[hop].port);
    return trace.count + 1;
}

uint32_t route_count_switches(const struct graph *graph, uint32_t host, uint32_t peer)
{
    uint32_t most = 1;
    for (uint32_t plane = 0; plane < graph->ports; plane++) {
        const struct span span = span_of(graph, host, plane, peer);
        if (span.first)
            most = MAX(most, span.first->distance + 1U);
    }
    return most;
}

uint16_t route_planes_to(const struct graph *graph, uint32_t host, uint32_t peer,
                         uint16_t far_planes)
{
    if (graph->ports == 1)
        return far_planes;
    uint16_t planes = 0;
    for (uint32_t plane = 0; plane < graph->ports; plane++)
        if (far_planes >> route_far_plane(graph, host, plane, peer) & 1 &&
            span_of(graph, host, plane, peer).first)
            planes |= 1U << plane;
    return planes;
}

uint32_t route_count_paths(const struct graph *graph, uint32_t host, uint32_t plane, uint32_t peer)
{
    const struct span span = span_of(graph, host, plane, peer);
    return span.first ? span.first->paths : 0;
}

static uint32_t in_field(const struct graph *graph, uint32_t hop, uint32_t choice)
{
    return (choice & ((1U << graph->fields[hop].width) - 1)) << graph->fields[hop].shift;
}

uint32_t route_nth_ev(const struct graph *graph, uint32_t host, uint32_t plane, uint32_t peer,
                      uint32_t index)
{
    const struct span span = span_of(graph, host, plane, peer);
    uint32_t variant = 0, hop = 0;
    for (const struct next_hops *set = span.first; set && set->count; hop++) {
        uint32_t choice = 0;
        if (set->even) {
            choice = index % set->count;
            index /= set->count;
        } else {
            for (uint32_t paths; choice + 1 < set->count; choice++, index -= paths) {
                paths = graph_next_hops(graph, set->steps[choice].next, span.goal)->paths;
                if (index < paths)
                    break;
            }
        }
        variant |= in_field(graph, hop, choice);
        set = graph_next_hops(graph, set->steps[choice].next, span.goal);
    }
    return route_ev(graph, plane, variant);
}

bool route_came_by_detour(const struct graph *graph, uint32_t host, uint32_t plane, uint32_t peer,
                          uint32_t ev)
{
    if (graph->switches_choose)
        return graph->plan.planes_are_joined;
    struct trace trace;
    return detour_is_tagged(graph, ev) &&
           trace_if_detour(graph, host,
                           (struct route){.peer = peer, .plane = plane, .ev = detour_reversed(ev)},
                           &trace);
}

uint32_t route_reply_ev(const struct graph *graph, uint32_t host, uint32_t plane, uint32_t peer,
                        uint32_t ev)
{
    if (!graph->switches_choose && route_came_by_detour(graph, host, plane, peer, ev))
        return detour_reversed(ev);
    /* Switches take the EV's plane to the port that is paired with it. The request may have come in
     * at another port than its own pair, but the port that sent it is known to work. */
    if (graph->switches_choose && graph->plan.planes_are_joined)
        plane = route_far_plane(graph, peer, ev_plane(ev) % graph->ports, host);
    if (graph->plan.is_mirrored || !graph->evs_name_paths)
        return route_ev(graph, plane, ev_variant(ev));
    const struct route inward = {
        .peer = host, .plane = route_far_plane(graph, host, plane, peer), .ev = ev};
    const struct attachment *goal = graph_attachment(graph, peer, inward.plane);
    struct trace came;
    route_trace(graph, peer, inward, &came);
    uint32_t variant = 0;
    for (uint32_t hop = 0; hop + 1 < came.count; hop++) {
        const struct hop *before = &came.hops[came.count - 2 - hop];
        const uint32_t cable = graph_cable(graph, 0, before->at, before->port);
        const struct next_hops *set = graph_next_hops(graph, before[1].at, goal);
        for (uint32_t choice = 0; choice < set->count; choice++)
            if (graph_cable(graph, 0, before[1].at, set->steps[choice].port) == cable)
                variant |= in_field(graph, hop, choice);
    }
    return route_ev(graph, plane, variant);
}

uint32_t route_try_ev(const struct graph *graph, uint32_t host, uint32_t plane, uint32_t peer,
                      uint32_t attempt)
{
    if (!graph->evs_name_paths)
        return route_ev(graph, plane, attempt);
    const uint32_t paths = route_count_paths(graph, host, plane, peer);
    return route_nth_ev(graph, host, plane, peer, paths ? attempt % paths : 0);
}
