/* Allocation that either works or says why the process ends. */
#include "base/base.h"

#include <stdio.h>
#include <stdlib.h>

_Noreturn void out_of_memory(void)
{
    (void)fputs("mrc: out of memory; try fewer hosts, QPs or planes\n", stderr);
    _Exit(3);
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(MAX(count, 1), size);
    if (!memory)
        out_of_memory();
    return memory;
}

void *reallocate(void *memory, size_t count, size_t size)
{
    void *moved = reallocarray(memory, MAX(count, 1), size);
    if (!moved)
        out_of_memory();
    return moved;
}
