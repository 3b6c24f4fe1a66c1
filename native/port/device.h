/* What the engine sees of a NIC or a switch. A device does no I/O and reads no clock: frames and
 * the time go in through handle_*, and frames come out of poll_frame. */
#pragma once

#include "port/egress.h"

struct device;
struct flow_control_state;
struct shared_buffer;

enum { DEVICE_PREFETCH_STEPS = 5 };

struct device_ops {
    /* Takes ownership of the frame. */
    void (*handle_frame)(struct device *device, unsigned port, struct frame *frame, mrc_time now);
    /* Called when the port is free. NULL if it has nothing to send. */
    struct frame *(*poll_frame)(struct device *device, unsigned port, mrc_time now);
    /* The rest are optional. */
    void (*handle_timeout)(struct device *device, mrc_time now);
    void (*handle_carrier)(struct device *device, unsigned port, bool up, mrc_time now);
    /* Prefetches its state, a little more with each step: see engine/lookahead.c. Before step 0,
     * only its `struct device` has been fetched. */
    void (*prefetch)(const struct device *device, unsigned step);
    /* If `expects_frames` is set: a look at a frame that will arrive soon. */
    void (*expect_frame)(struct device *device, const struct frame *frame);
    void (*clear_series)(struct device *device);
    void (*release)(struct device *device);
};

struct device {
    const struct device_ops *ops;
    const struct mrc_config *config;
    struct frame_cache *frames; /* of the thread that runs it */
    struct egress *ports;
    struct flow_control_state
        *flow_control; /* NULL if the links have no ingress buffers; see flow_control.h */
    struct shared_buffer *buffer; /* NULL unless it is a switch that has one */
    uint16_t *woken;              /* ports given a frame since the engine last looked */
    uint32_t port_count, woken_count;
    uint32_t station; /* the last four bytes of its MAC address */
    bool expects_frames;
    mrc_time deadline; /* when it wants handle_timeout */
    struct mrc_notice *notices;
    uint32_t notice_count, notice_capacity;
    struct mrc_node_stats stats;
    struct mrc_discards *discards; /* by mrc_discard; NULL until the first */
};

/* What a device is told of itself, and of the cable at each of its ports. */
struct device_plan {
    const struct mrc_config *config;
    const struct mrc_node_plan *node;
    uint32_t number, port_count;
    const struct port_plan {
        uint32_t station; /* at the far end */
        uint16_t usid;    /* that leads there */
        uint64_t rate_bps;
        const struct mrc_long_cable *long_cable; /* NULL for a short one */
    } *ports;
};

void device_init(struct device *device, const struct device_ops *ops,
                 const struct device_plan *plan);
/* Also frees the allocation that `device` is the start of. */
void device_destroy(struct device *device);
/* An external host: another program sends and receives its frames. */
struct device *external_host_create(const struct device_plan *plan);
/* Counts a frame that this device cannot parse or deliver, and keeps a copy to show the user. */
void device_note_discard(struct device *device, const struct frame *frame, enum mrc_discard reason);

/* R, and what long cables add on the fabric's longest path. */
static inline mrc_time longest_rtt(const struct mrc_config *config)
{
    return MAX(config->base_rtt_ps, config->distance.farthest.base_rtt_ps);
}

/* Has the engine call poll_frame as soon as the port is free. */
static inline void device_wake(struct device *device, unsigned port)
{
    if (!device->ports[port].woken) {
        device->ports[port].woken = true;
        device->woken[device->woken_count++] = (uint16_t)port;
    }
}

static inline void device_enqueue(struct device *device, unsigned port, struct frame *frame,
                                  mrc_time now)
{
    egress_push(&device->ports[port], device->config, frame, now);
    device_wake(device, port);
}
