"""Describes the extension module: every C file in native/, seen through HEADERS."""

import hashlib
import re
from pathlib import Path

from cffi import FFI

INCLUDES = [Path("native"), Path("mrc_stack/include")]
HEADERS = [
    "mrc_stack/include/mrc_congestion.h",
    "mrc_stack/include/mrc_work.h",
    "native/mrc.h",
    "native/engine/watch.h",
    "native/mrc_schedule.h",
    "native/mrc_timeline.h",
    "mrc_stack/include/mrc_device_abi.h",
    "native/rings/rings.h",
    "native/mrc_results.h",
    "native/mrc_flow.h",
]
# Fused multiply-adds round differently, and results must be the same on every machine.
# A packet passes through many small files, so the linker is allowed to inline across them.
FLAGS = ["-O3", "-ffp-contract=off", "-flto=auto", "-fvisibility=hidden", "-pthread"]

ffi = FFI()
for header in HEADERS:
    ffi.cdef(re.sub(r"(?m)^(#|extern ).*$", "", Path(header).read_text(encoding="utf-8")))
ffi.cdef("static char *const MRC_SOURCE_DIGEST;")
FILES = sorted(path for folder in INCLUDES for path in folder.rglob("*.[ch]"))
DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in FILES)).hexdigest()
ffi.set_source(
    "mrc_stack._native",
    "".join(f'#include "{re.sub("native/|mrc_stack/include/", "", path)}"\n' for path in HEADERS)
    + f'#define MRC_SOURCE_DIGEST "{DIGEST}"',
    sources=sorted(str(path) for path in Path("native").rglob("*.c")),
    depends=sorted(str(path) for folder in INCLUDES for path in folder.rglob("*.h")),
    include_dirs=[str(folder) for folder in INCLUDES],
    define_macros=[("_GNU_SOURCE", None)],
    extra_compile_args=["-std=c11", *FLAGS],
    extra_link_args=FLAGS,
    libraries=["m"],
)
