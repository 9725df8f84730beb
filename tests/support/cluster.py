"""A real JetStream cluster on loopback."""

import json
import os
import shutil
import signal
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPException

from natsgame.devtools import LocalServer
from natsgame.devtools.ports import ReservedPort
from tests.support.waiting import wait_for

ELECTION_TIMEOUT = 60

NODE_CONFIG = """
server_name: {name}
http: "127.0.0.1:{monitor}"
lame_duck_grace_period: "500ms"
cluster {{
    name: test
    listen: "127.0.0.1:{route}"
    routes: {routes}
}}
"""


class Node(LocalServer):
    """One server of a `Cluster`. Kill, freeze and restart it like any `LocalServer`."""

    def __init__(self, name, *, route, routes, monitor, config, binary):
        own = NODE_CONFIG.format(name=name, monitor=monitor, route=route, routes=json.dumps(routes))
        super().__init__(config=own + config, binary=binary)
        self.name = name
        self._monitor = monitor

    def lame_duck(self):
        """Tell clients to move elsewhere. After half a second the node drops them, and then it exits."""
        os.kill(self.pid, signal.SIGUSR2)

    def monitor(self, path):
        """Read a page of the node's monitoring, which needs no login. Empty if it is down or frozen."""
        try:
            with closing(HTTPConnection("127.0.0.1", self._monitor, timeout=0.5)) as connection:
                connection.request("GET", path)
                return json.load(connection.getresponse())
        except (OSError, HTTPException, ValueError):
            return {}


class Cluster:
    """`size` nodes, each with the extra `config`. `with` starts them and waits until JetStream is ready."""

    def __init__(self, size=3, *, config="", binary=None):
        self._resources = ExitStack()
        routes = [self._reserve_port() for _ in range(size)]
        urls = [f"nats://127.0.0.1:{route}" for route in routes]
        self.nodes = [
            Node(
                f"n{i}", route=route, routes=urls, monitor=self._reserve_port(), config=config, binary=binary
            )
            for i, route in enumerate(routes)
        ]
        for node in self.nodes:
            self._resources.callback(node.close)

    @property
    def urls(self):
        return [node.url for node in self.nodes]

    def node(self, name):
        """The node with this server name, as in `ServerInfo.name`."""
        return {node.name: node for node in self.nodes}[name]

    def start(self, timeout=ELECTION_TIMEOUT):
        """Start every node that is down, and wait until a stream can be placed on all of them."""
        for node in self.nodes:
            node.start()
        wait_for(self._is_ready, timeout)
        return self

    def leader(self):
        """The node that leads JetStream as a whole, once there is one."""
        return self._elected(lambda jsz: [jsz.get("meta_cluster")])

    def stream_leader(self, stream):
        """The node that leads a stream, once there is one. A bucket's stream is `KV_<name>`."""
        return self._elected(lambda jsz: [found.get("cluster") for found in _streams(jsz, stream)])

    def consumer_leader(self, stream, consumer):
        """The node that leads a consumer, once there is one."""
        return self._elected(
            lambda jsz: [
                detail.get("cluster")
                for found in _streams(jsz, stream)
                for detail in found.get("consumer_detail", ())
                if detail["name"] == consumer
            ]
        )

    def close(self):
        self._resources.close()

    def __enter__(self):
        try:
            # On a busy machine, a 2.10 cluster can form without its third node, for good.
            for _ in range(2):
                with suppress(AssertionError):
                    return self.start(timeout=15)
                for node in self.nodes:
                    node.kill()
                    shutil.rmtree(node.data_dir)
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception):
        self.close()

    def _reserve_port(self):
        port = ReservedPort()
        self._resources.callback(port.release)
        return port.number

    def _elected(self, groups_in):
        # Only a node's word about itself counts: the others name a dead leader for some seconds.
        def leader():
            for node in self.nodes:
                groups = groups_in(node.monitor("/jsz?accounts=true&streams=true&consumers=true"))
                if any(group and group.get("leader") == node.name for group in groups):
                    return node
            return None

        return wait_for(leader, ELECTION_TIMEOUT)

    def _is_ready(self):
        leader = self.leader()
        views = {node: node.monitor("/jsz").get("meta_cluster", {}) for node in self.nodes}
        followers = views[leader].get("replicas", ())
        ready = {peer["name"] for peer in followers if peer["current"] and not peer.get("offline")}
        agreed = all(view.get("leader") == leader.name for view in views.values())
        return agreed and ready == {node.name for node in self.nodes if node is not leader}


def _streams(jsz, name):
    accounts = jsz.get("account_details", ())
    return [one for account in accounts for one in account.get("stream_detail", ()) if one["name"] == name]
