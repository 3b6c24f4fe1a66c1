/* The built-in path policies. They use nothing that a user's own policy could not. */
#include "base/base.h"
#include "mrc_path_policy.h"

static uint32_t select_in_turn(struct mrc_path_choice *choice)
{
    (void)choice;
    return 0;
}

static uint32_t select_at_random(struct mrc_path_choice *choice)
{
    return choice->random % choice->count;
}

/* In base round trips: how often a path in use is measured, and a slow one tried again. */
enum { SAMPLE_RTTS = 1, RETRY_RTTS = 16 };

/* In turn, but passing over any path that is a quarter of a round trip slower than the best. */
static uint32_t select_by_rtt(struct mrc_path_choice *choice)
{
    const int64_t base = choice->base_rtt_ps;
    int64_t best = INT64_MAX;
    for (uint32_t index = 0; index < choice->count; index++)
        if (choice->paths[index]->rtt_ps)
            best = MIN(best, choice->paths[index]->rtt_ps);
    uint32_t index = 0;
    for (; index + 1 < choice->count; index++) {
        const struct mrc_path *path = choice->paths[index];
        if (path->rtt_ps - base / 4 <= best || choice->now_ps - path->used_ps > RETRY_RTTS * base)
            break;
    }
    struct mrc_path *chosen = choice->paths[index];
    double *asked_ps = &chosen->scratch[0];
    int64_t known_ps = MAX(chosen->sampled_ps, (int64_t)*asked_ps);
    if (!known_ps || choice->now_ps - known_ps > SAMPLE_RTTS * base) {
        choice->want_sample = true;
        *asked_ps = (double)choice->now_ps;
    }
    return index;
}

const struct mrc_path_policy *mrc_policy_builtin(const char *name)
{
    static const struct {
        const char *name;
        struct mrc_path_policy policy;
    } BUILTIN[] = {
        {"spray", {MRC_PATH_POLICY_ABI, select_in_turn, NULL}},
        {"random", {MRC_PATH_POLICY_ABI, select_at_random, NULL}},
        {"rtt", {MRC_PATH_POLICY_ABI, select_by_rtt, NULL}},
    };
    for (size_t index = 0; index < sizeof BUILTIN / sizeof *BUILTIN; index++)
        if (strcmp(BUILTIN[index].name, name) == 0)
            return &BUILTIN[index].policy;
    return NULL;
}

bool mrc_policy_fits(const struct mrc_path_policy *policy)
{
    return policy->abi == MRC_PATH_POLICY_ABI && policy->select;
}
