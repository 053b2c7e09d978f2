"""Nodes with a shared secret, and a static member list unless they are given etcd."""

from .waiting import wait_until


class Cluster(list):
    """The nodes n1, n2 and so on. Their ids are fixed, so placement is the same in every run."""

    def __init__(self, make_node, secret_file, origin, settings):
        super().__init__()
        self._make_node = make_node
        self._settings = {
            "origin": origin,
            "cluster_secret_file": secret_file,
            "health_interval": "200ms",
            "peer_timeout": "20s",  # So that a busy node is not passed over. Freezes need less.
            **settings,
        }

    def add(self, **settings):
        """Adds a node that is not started yet."""
        settings = {"node_id": f"n{len(self) + 1}", **self._settings, **settings}
        self.append(self._make_node(**settings))
        return self[-1]

    def peers(self):
        """Each node's id and URL, over TLS where it has such a listener."""
        return {
            node.settings["node_id"]: f"https://{node.settings['tls_listen']}"
            if "tls_listen" in node.settings
            else str(node)
            for node in self
        }

    def start(self):
        """Starts the nodes that are down; one with no list of its own gets everyone's address."""
        for node in self:
            if not node.running:
                if node.settings.get("etcd"):
                    node.settings.setdefault("advertise", str(node))
                else:
                    node.settings.setdefault("peer", self.peers())
                node.start()
        self.await_health()
        return self

    def await_health(self):
        """Waits until each running node sees every member on its list as up."""
        for node in self:
            if node.running:
                count = len({node.settings["node_id"], *node.settings.get("peer", self.peers())})
                wait_until(
                    lambda node=node, count=count: (
                        node.metric("cluster_members", state="up") == count
                    ),
                    f"{node.settings['node_id']} to see {count} members up",
                )

    def metric(self, name, **labels):
        return sum(node.metric(name, **labels) for node in self if node.running)

    def settle(self):
        for node in self:
            if node.running:
                node.settle()
