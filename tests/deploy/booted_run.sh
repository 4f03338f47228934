#!/usr/bin/env bash
# The three units under a real systemd: a Debian container is booted, set up as docs/boards.md says, and then
# rebooted and killed in the middle of a run. It is host and board at once, and has only a loopback network.
# Usage: tests/deploy/booted_run.sh [FOLDER]. A FOLDER is kept, and its Debian system is used again.
# It needs root, package indexes, Debian's mmdebstrap and systemd-container, and `make install` from a Python
# that has a folder of its own and runs on Debian 12.
set -euo pipefail
export ORT_DISABLE_TELEMETRY=1
clone=$(cd "$(dirname "$0")/../.." && pwd)
python=python$(cat "$clone/.python-version")
packages=$(realpath "$clone/.venv/lib/$python/site-packages")
prefix=$("$clone/.venv/bin/python" -c 'import sys; print(sys.base_prefix)')
rounds=100

kept=${1:+$(realpath -m "$1")}
folder=${kept:-$(mktemp -d)}
mkdir -p "$folder"
guest=$(mktemp -d "$folder/guest.XXXX")/root
nspawn='' init='' cgroups=()

finish() {
    status=$?
    if [ -n "$init" ]; then
        [ $status = 0 ] || inside journalctl --no-pager --lines 30 --unit 'sparsefleet-*' || true
        cut_power || true
    fi
    [ -z "$nspawn" ] || { kill "$nspawn"; wait "$nspawn"; } || true
    for cgroup in "${cgroups[@]}"; do find "$cgroup" -depth -type d -delete; done
    [ -n "$kept" ] || rm -rf "$folder"
}
trap finish EXIT

eventually() {
    for _ in $(seq 600); do "$@" >/dev/null 2>&1 && return; sleep 0.5; done
    echo "gave up waiting for: $*" >&2
    return 1
}
inside() { env -i PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 nsenter --target "$init" --all "$@"; }
as_ann() { inside runuser --login ann --command "cd sparsefleet && PATH=\$PWD/.venv/bin:\$PATH && set -e && $1"; }
find_init() { init=$(pgrep --parent "$nspawn" --exact systemd); }

boot() {
    (
        for cgroup in "${cgroups[@]}"; do echo $BASHPID >"$cgroup/cgroup.procs"; done
        exec systemd-nspawn --quiet --boot --directory "$guest" --machine "sparsefleet-$$" --register=no \
            --keep-unit --private-network --private-users=pick --private-users-ownership=chown \
            --link-journal=no --resolv-conf=off --console=read-only --bind-ro "$packages:/opt/packages" \
            --bind-ro "$prefix:/opt/python"
    ) >>"$guest/../console.log" 2>&1 </dev/null &
    nspawn=$!
    eventually find_init
    eventually inside systemctl is-active multi-user.target
}
gone() { wait "$nspawn" || true; nspawn='' init=''; }
reboot_guest() { inside systemctl reboot || true; gone; }
cut_power() { kill -KILL "$init"; gone; }

journal() { inside journalctl --output cat --unit "sparsefleet-$1" "${@:2}"; }
device_said() { journal device --boot "${@:2}" | grep "$1"; }
last_round() { journal coordinator "$@" | grep -oP '^round +\K\d+(?=/)' | tail -1; }
digest() { as_ann "grep -oP 'model_sha256\W+\K\w{64}' runs/$1/report.json" || echo "$1 has no digest"; }
reached() { [ "$(last_round --boot)" -ge "$1" ]; }
has_finished() { [ "$(inside systemctl show --value --property SubState sparsefleet-coordinator)" = dead ]; }

# The container gets a cgroup of its own below this script's, in each hierarchy that systemd writes to.
while read -r mount hierarchy; do
    cgroups+=("$mount$(grep -oP "^\d+:$hierarchy:\K.*" /proc/self/cgroup)/sparsefleet-$$")
    mkdir "${cgroups[-1]}"
done < <(awk '$3 == "cgroup2" { print $2 } $4 ~ /name=systemd/ { print $2, "name=systemd" }' /proc/mounts)

[ -e "$folder/debian/usr/bin/sudo" ] ||
    mmdebstrap --quiet --variant=apt bookworm "$folder/debian" \
        --include=systemd-sysv,dbus,python3,python3-venv,sudo,openssh-server,openssh-client,mosquitto,iproute2
[ -e "$folder/wheels" ] ||
    "$clone/.venv/bin/sparsefleet" fleet wheels --python 3.11 --machine x86_64 --glibc 2.36 --out "$folder/wheels"
cp -a "$folder/debian" "$guest"
mkdir "$guest/srv/sparsefleet"
cp -r "$folder/wheels" "$guest/srv/"
cp -r "$clone"/{pyproject.toml,README.md,LICENSE,coordinator,edge_client,export,hardware,learn,replay,sparsefleet,wire} \
    "$guest/srv/sparsefleet/"

boot
echo "== ann owns the fleet, and pi is the board's user"
# shellcheck disable=SC2016
inside sh -ec '
    for user in ann pi; do
        useradd --create-home --shell /bin/bash $user
        echo "$user ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/$user
    done
    runuser -u ann -- cp -r /srv/sparsefleet /home/ann/
    runuser -u ann -- sh -c "mkdir ~/.ssh && ssh-keygen -q -t ed25519 -N \"\" -f ~/.ssh/id_ed25519"
    echo "localhost $(cat /etc/ssh/ssh_host_ed25519_key.pub)" >/etc/ssh/ssh_known_hosts
    install -D --owner pi /home/ann/.ssh/id_ed25519.pub /home/pi/.ssh/authorized_keys
    echo "127.0.0.1 localhost $(uname -n)" >/etc/hosts
    echo ORT_DISABLE_TELEMETRY=1 >/etc/environment'
# In place of `make install`, the environment borrows this machine's Python and packages.
as_ann "/opt/python/bin/$python -m venv --without-pip .venv
    echo /opt/packages >.venv/lib/$python/site-packages/borrowed.pth"
as_ann '.venv/bin/python -m pip install --quiet --no-index --no-deps --no-build-isolation --ignore-installed --editable .
    sparsefleet fleet init --host 127.0.0.1 --port 8884
    sparsefleet fleet add s01
    sparsefleet data split synthetic --devices 1 --out walks
    mkdir fleet/wheels && cp -r /srv/wheels fleet/wheels/3.11-x86_64'
as_ann 'cat >inventory.toml' <<END
[boards.s01]
host = "localhost"
user = "pi"
profile = "pi-zero-2w"
shard = "walks"
END
as_ann 'cat >recipe.toml' <<END
rounds = $rounds
width = 16
fine_tune_epochs = 1
END

echo "== the units are installed"
as_ann 'sudo python3 hardware/install_host.py --fleet fleet'
as_ann 'sparsefleet fleet deploy'
as_ann 'sudo python3 hardware/install_host.py --fleet fleet --task walks/task.toml --recipe recipe.toml --out runs/long'

eventually reached 3
echo "== a reboot, after round $(last_round)"
reboot_guest
boot
eventually reached $(($(last_round --boot -1) + 3))
echo "== every process is killed, after round $(last_round)"
cut_power
boot
eventually reached $rounds
eventually has_finished

echo "== the run has ended"
resumed=$(journal coordinator | grep -oP "resuming after round \K\d+" | awk "\$1 < $rounds" | wc -l)
[ "$resumed" = 2 ]
as_ann 'sparsefleet audit runs/long'
as_ann 'sparsefleet simulate --data walks --recipe recipe.toml --link memory --out runs/calm >calm.log 2>&1'
[ "$(digest long)" = "$(digest calm)" ]
as_ann 'sparsefleet fleet collect --replay walks'
[ "$(as_ann 'grep -c "Started sparsefleet-device" collected/s01/logs/device.log')" = 3 ]

echo "== a finished run stays finished after a reboot, and can be extended"
reboot_guest
boot
eventually has_finished
[ "$(digest long)" = "$(digest calm)" ]
as_ann "sed -i 's/^rounds.*/rounds = $((rounds + 2))/' recipe.toml && sudo systemctl restart sparsefleet-coordinator"
eventually reached $((rounds + 2))
eventually has_finished

echo "== a board is enrolled while the broker runs, and a sensor feeds the device"
as_ann 'sparsefleet fleet add s02'
eventually as_ann '/opt/sparsefleet/bin/sparsefleet doctor --bundle fleet/bundles/s02.bundle'
# It runs inside the unit, so it also shows what the unit hides.
sensor="[ ! -e /home/pi ] && [ ! -w /opt/sparsefleet/data ] && sparsefleet replay"
sensor+=" --data /opt/sparsefleet/data/walks.shard --all --send - --speed 10"
as_ann 'sudo tee -a /opt/sparsefleet/local.env && sudo systemctl restart sparsefleet-device' \
    <<<"SPARSEFLEET_SENSOR='$sensor'"
eventually device_said '"label":"Walking"'

echo "== the device comes back after a crash"
inside systemctl kill --signal KILL sparsefleet-device
eventually device_said "restart counter is at 1"

echo "== root installs it anew, for a user of its own"
inside sh -ec 'systemctl stop sparsefleet-device && rm -r /opt/sparsefleet
    install -D /home/ann/.ssh/id_ed25519.pub /root/.ssh/authorized_keys'
as_ann 'sed -i s/\"pi\"/\"root\"/ inventory.toml && sparsefleet fleet deploy'
eventually device_said "connected to the broker" "_UID=$(inside id -u sparsefleet)"
inside systemctl is-system-running
echo "The three units served the run, across a reboot and a kill."
