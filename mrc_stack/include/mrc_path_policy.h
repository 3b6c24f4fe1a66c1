/* A path policy: which of a plane's working paths carries the next packet.
 *
 * Write one C file that defines `mrc_path_policy`, and name it with `--path-policy FILE.c`.
 * The NIC picks the plane, retires and revives paths, and honours SKIP; the policy does the rest.
 * Several threads may call it at once, for different paths, so keep all state in `scratch`.
 * Results stay repeatable as long as it uses nothing but its arguments. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MRC_PATH_POLICY_ABI = 1 };

/* One EV of one QP. Times are fabric picoseconds. */
struct mrc_path {
    uint32_t ev;
    uint32_t plane;
    int64_t used_ps;    /* when it last carried data */
    int64_t rtt_ps;     /* its latest round trip, or 0 before the first */
    int64_t sampled_ps; /* when that was measured */
    double scratch[2];  /* the policy's own; zero at first */
};

struct mrc_path_choice {
    /* Shuffled, and rotated so that the one whose turn it is comes first. At least one. */
    struct mrc_path *const *paths;
    uint32_t count;
    uint32_t random; /* a fresh draw from the QP's seeded stream */
    int64_t now_ps;
    int64_t base_rtt_ps;
    bool want_sample; /* set it to have this packet acknowledged, and so its round trip measured */
};

enum mrc_path_signal { MRC_PATH_SAMPLED, MRC_PATH_MARKED, MRC_PATH_TRIMMED, MRC_PATH_LOST };

struct mrc_path_policy {
    uint32_t abi; /* MRC_PATH_POLICY_ABI */
    /* Returns an index into choice->paths. */
    uint32_t (*select)(struct mrc_path_choice *choice);
    /* Optional: hears what became of a packet on this path. */
    void (*feedback)(struct mrc_path *path, enum mrc_path_signal signal, int64_t now_ps);
};

extern const struct mrc_path_policy mrc_path_policy;
