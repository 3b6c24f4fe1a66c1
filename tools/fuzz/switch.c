/* Fuzzes the switches, with frames on any link and queues short enough to trim and drop. */
#include "script.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    run_script(data, size, true);
    return 0;
}
