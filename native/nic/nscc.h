/* NSCC (§8): one window over all of a QP's paths, steered by queueing delay, ECN marks and trims.
 */
#pragma once

#include "base/base.h"

/* Sizes are nominal bytes, and times picoseconds. */
struct nscc {
    struct mrc_nscc_config config;
    double mtu, nic_bytes_per_ps, configured_rtt, near_zero;
    double alpha, fi, eta, fi_scale;
    double cwnd, max_wnd, saved_cwnd, base_rtt, avg_delay;
    double inc_bytes, received_bytes, achieved_bytes, fi_count;
    double bytes_ignored, bytes_to_ignore;
    mrc_time last_adjust, last_dec, qa_end;
    bool fast_mode, trigger_qa;
};

struct nscc_sack {
    double newly, inflight; /* `newly` is already out of `inflight` */
    mrc_time rtt;           /* 0 without a valid sample */
    bool marked;
    bool full_size; /* shorter packets serialise faster, and would make an idle path look queued */
    uint8_t penalty;
    bool restore;
};

void nscc_start(struct nscc *cc, const struct mrc_nscc_config *config,
                const struct mrc_config *fabric, uint32_t nominal_mtu, mrc_time now);
void nscc_on_sack(struct nscc *cc, const struct nscc_sack *sack, mrc_time now);
void nscc_on_trim(struct nscc *cc, double size, double inflight, mrc_time now);
void nscc_on_loss(struct nscc *cc, double size);
