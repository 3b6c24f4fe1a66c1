/* Fuzzes one NIC, as requester and as responder, with a peer that may say anything. */
#include "script.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    run_script(data, size, false);
    return 0;
}
