"""A real Ray cluster on one machine. Each node has its own network, processes and temporary folder.

The nodes are joined by veth, and have no route to anything else.
"""

import contextlib
import os
import secrets
import subprocess
import sys

import psutil

from tests.support.brokers import wait_for

HEAD = "10.77.0.1:6379"
_OWN = "/dev/shm"  # each node mounts a new one
_LOGIN = ("RAY_AUTH_MODE=token", f"RAY_AUTH_TOKEN={secrets.token_hex()}")


class Node:
    """`hidden` folders are empty for it. Ending its first process ends all the others."""

    def __init__(self, number, log, hidden=(), before="true"):
        self.ip, self._log = f"10.77.0.{number}", log
        mounts = f'for folder in "$@"; do mount -t tmpfs none "$folder"; done; {before}; ip link set lo up'
        self._holder = subprocess.Popen(
            [
                *("unshare", "--net", "--pid", "--mount-proc", "--kill-child"),
                *("sh", "-ec", f"{mounts}; echo up; read -r _", "sh", _OWN, *map(str, hidden)),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
        )
        assert self._holder.stdout.readline() == b"up\n"
        self.pid = psutil.Process(self._holder.pid).children()[0].pid
        self._space = os.readlink(f"/proc/{self.pid}/ns/pid")  # noqa: PTH115
        self.temporary = f"/proc/{self.pid}/root{_OWN}"

    def inside(self, folder="/"):
        """The start of a command that runs on this node."""
        enter = ["nsenter", "--target", str(self.pid), "--net", "--pid", "--mount", f"--wdns={folder}"]
        return [*enter, "env", f"TMPDIR={_OWN}", f"HOME={_OWN}", f"NODE={self.ip}", *_LOGIN]

    def shell(self, script):
        subprocess.run([*self.inside(), "sh", "-ec", script], check=True)

    def start_ray(self, *options):
        ray = ["env", "RAY_USAGE_STATS_ENABLED=0"]
        ray += [sys.executable, "-m", "ray.scripts.scripts", "start", f"--node-ip-address={self.ip}"]
        ray += ["--num-cpus=1", "--num-gpus=0", "--object-store-memory=200000000", *options]
        with self._log.open("ab") as log:
            status = subprocess.run([*self.inside(), *ray], stdout=log, stderr=log, timeout=180).returncode
        assert status == 0, self._log.read_text()

    def processes(self, title=""):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                here = os.readlink(f"/proc/{process.pid}/ns/pid") == self._space  # noqa: PTH115
                if here and (line := " ".join(process.cmdline())) and title in line:
                    found.append(process)
        return found

    def wait_for_process(self, title):
        wait_for(lambda: self.processes(title), f"{title} on {self.ip}", 120)
        return self.processes(title)[0]

    def end(self):
        if self._holder.poll() is None:
            self._holder.kill()
            self._holder.communicate()
            wait_for(lambda: not self.processes(), "a node to end")


class Cluster:
    """The head is also the driver's machine. The other nodes cannot see `private`."""

    def __init__(self, stack, private):
        self._stack, self._private, self._count = stack, private, 0
        self.head = self._node()
        self.head.shell(
            f"ip link add lan type bridge; ip address add {self.head.ip}/24 dev lan; ip link set lan up"
        )
        self.head.start_ray("--head", "--include-dashboard=false", "--disable-usage-stats")

    def add_node(self, before="true"):
        node = self.add_machine(before)
        node.start_ray(f"--address={HEAD}")
        return node

    def add_machine(self, before="true"):
        node = self._node([self._private], before)
        wire = f"to{self._count}"
        ends = [wire, "netns", str(self.head.pid), "type", "veth", "peer", "eth0", "netns", str(node.pid)]
        subprocess.run(
            ["nsenter", "--target", str(node.pid), "--net", "ip", "link", "add", *ends], check=True
        )
        self.head.shell(f"ip link set {wire} master lan up")
        node.shell(f"ip address add {node.ip}/24 dev eth0; ip link set eth0 up")
        return node

    def _node(self, hidden=(), before="true"):
        self._count += 1
        node = Node(self._count, self._private / f"ray-{os.getpid()}-{self._count}.log", hidden, before)
        self._stack.callback(node.end)
        return node
