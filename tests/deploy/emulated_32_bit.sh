#!/usr/bin/env bash
# The 32-bit install in a Debian armhf system under qemu-user, and a replay through .tflite models there.
# Usage: tests/deploy/emulated_32_bit.sh [FOLDER]. A FOLDER is kept, and its armhf system is used again.
# It needs `make install`, package indexes, Linux 6.7 or later, and Debian's mmdebstrap and qemu-user-static.
# This is emulation: the times that it prints say nothing about a board.
set -euo pipefail
ulimit -c 0
export ORT_DISABLE_TELEMETRY=1
clone=$(cd "$(dirname "$0")/../.." && pwd)
sparsefleet=$clone/.venv/bin/sparsefleet
qemu=$(command -v qemu-arm-static) || { echo "needs qemu-user-static" >&2; exit 1; }

kept=${1:+$(realpath -m "$1")}
folder=${kept:-$(mktemp -d)}
trap '[ -n "$kept" ] || rm -rf "$folder"' EXIT
mkdir -p "$folder"

system=$folder/sysroot
[ -e "$system/usr/bin/python3.11" ] ||
    mmdebstrap --quiet --variant=extract --architectures=armhf bookworm "$system" \
        --include=dash,coreutils,python3,python3-numpy,python3-dev,gcc,libc6-dev,libstdc++6
# The packages are only unpacked, so these links of update-alternatives are missing.
for library in blas lapack; do
    ln -sf "$library/lib$library.so.3" "$system/usr/lib/arm-linux-gnueabihf/"
done
mkdir -p "$system"/{proc,dev,tmp}
touch "$system"/dev/{null,urandom}
cd "$(mktemp -d "$system/run.XXXX")"

# The compiler starts programs of its own, so Arm programs are registered, in a user namespace alone.
on_board() {
    # shellcheck disable=SC2016
    unshare --map-root-user --mount --pid --net --fork --kill-child sh -ec '
        system=$1 qemu=$2 here=$3; shift 3
        mount -t proc none "$system/proc"
        mount -t binfmt_misc none "$system/proc/sys/fs/binfmt_misc"
        printf %s ":arm:M:18:\x28\x00::$qemu:F" >"$system/proc/sys/fs/binfmt_misc/register"
        for device in null urandom; do mount --bind "/dev/$device" "$system/dev/$device"; done
        exec env -i PATH=/usr/bin:/bin HOME=/tmp LANG=C.UTF-8 QEMU_CPU=cortex-a7 \
            "$(command -v unshare)" --root "$system" --wd "$here" "$@"
    ' sh "$system" "$qemu" "/${PWD##*/}" "$@"
}

"$sparsefleet" fleet wheels --python 3.11 --machine armv7l --glibc 2.36 --out wheels
cp -r "$clone/hardware" .
on_board python3 hardware/install.py --prefix board --profile pi-zero-2w --wheels wheels | tee install.log
grep -q "Training needs a 64-bit one" install.log
[ "$(ls board/bin)" = sparsefleet ]
on_board board/bin/sparsefleet doctor | tee doctor.log
grep -q "32-bit, on armv7l" doctor.log

"$sparsefleet" data split synthetic --devices 2 --out shards
"$sparsefleet" simulate --data shards --link memory --out run --set width=8 --set rounds=6 \
    --set learning_rate=0.01 --set fine_tune_epochs=1 >simulate.log
"$sparsefleet" export run/devices/s01 --format tflite --out models
for model in models/*.tflite; do
    replay=(replay "$model" --data shards/s01.shard --speed max --quiet --overwrite)
    "$sparsefleet" "${replay[@]}" --out host.csv >host.log
    on_board board/bin/sparsefleet "${replay[@]}" --out board.csv | grep -i accuracy
    "$clone/.venv/bin/python" - "$model" <<'END'
import csv, sys
host, board = ([row["label"] for row in csv.DictReader(open(f"{side}.csv"))] for side in ("host", "board"))
assert host == board and len(set(board)) > 1, (host, board)
print(f"{sys.argv[1]}: all {len(board)} labels agree with the host's")
END
done
(! on_board board/bin/sparsefleet replay run --data shards 2>&1) | grep "^error: .*32-bit"

# An upgrade compiles nothing again.
rm -r board/venv board/releases
on_board python3 hardware/install.py --prefix board --wheels wheels >again.log
[ "$(grep -c compiling install.log)/$(grep -c compiling again.log)" = 1/0 ]
echo "The emulated 32-bit board replayed through TFLite."
