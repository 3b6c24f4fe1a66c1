#!/bin/sh
# Takes a fresh checkout to a running lab. Its arguments are those of `mrc up`.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)

if ! command -v make > /dev/null; then
    echo "up.sh: make is not installed. On Debian and Ubuntu: sudo apt install build-essential" >&2
    exit 3
fi
make --silent --no-print-directory -C "$checkout" install >&2

if [ "$(command -v mrc)" != "$checkout/.venv/bin/mrc" ]; then
    echo "To have mrc on your PATH: . '$checkout/.venv/bin/activate'" >&2
fi
exec "$checkout/.venv/bin/mrc" up "$@"
