/* DCQCN's sender (Zhu and others, SIGCOMM 2015): a rate that CNPs cut and quiet time restores. */
#pragma once

#include "base/base.h"

struct dcqcn {
    const struct mrc_dcqcn_config *config;
    double line_bps, rate_bps, target_bps, alpha;
    mrc_time period_ends; /* NEVER before the first CNP */
    uint64_t bytes;       /* since the byte counter last fired */
    uint32_t periods, byte_rounds;
    mrc_time send_at; /* the next packet leaves no sooner */
};

void dcqcn_start(struct dcqcn *dcqcn, const struct mrc_config *config);
void dcqcn_on_cnp(struct dcqcn *dcqcn, mrc_time now);
void dcqcn_on_send(struct dcqcn *dcqcn, uint32_t wire_bytes, mrc_time now);
