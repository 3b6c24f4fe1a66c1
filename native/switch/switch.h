/* A leaf or a spine: static routes, and queues that mark and trim. */
#pragma once

#include "base/random.h"
#include "port/device.h"

enum { NO_ROUTE = UINT16_MAX };

struct ethernet_switch {
    struct device device;
    uint16_t usid;
    uint16_t plane;
    /* A leaf's first ports lead to its hosts, in order. All other ports lead to the other tier. */
    uint16_t first_host, host_ports;
    uint64_t salt; /* without its own, each tier would repeat the last one's ECMP choices */
    struct random random;
};

struct device *switch_create(const struct mrc_config *config, uint16_t usid,
                             const uint16_t *neighbours, uint32_t port_count);

/* For each spine: whether routing has given up its cable to this leaf. */
static inline bool *withdrawn_spines(const struct mrc_config *config, uint32_t plane, uint32_t leaf)
{
    return &config->withdrawn[(size_t)(plane * config->leaves + leaf) * config->spines];
}

/* Rewrites the IPv6 headers for the next hop, and returns its port or NO_ROUTE. */
unsigned switch_forward(struct ethernet_switch *sw, struct frame *frame);
