/* The engine as Python sees it. cffi reads this file, so it holds plain declarations only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* ---- The codec, for tests ------------------------------------------------------------------ */

enum mrc_crc_method { MRC_CRC_TABLE, MRC_CRC_CPU };

/* zlib's crc32(), by the fastest method that this CPU has. */
uint32_t mrc_crc32(uint32_t crc, const uint8_t *data, size_t length);
uint32_t mrc_crc32_by(enum mrc_crc_method method, uint32_t crc, const uint8_t *data, size_t length);
/* Names the instructions behind MRC_CRC_CPU, or "table" on a CPU that has none. */
const char *mrc_crc32_instructions(void);
