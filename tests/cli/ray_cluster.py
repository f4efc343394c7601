"""A two-node Ray cluster on loopback. It prints its address, and takes orders on stdin."""

import os
import sys

# Ray otherwise finds its own address by opening a socket towards a public one.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")

from ray._private.node import Node
from ray.cluster_utils import Cluster

# Even with the dashboard and usage statistics off, this process asks for cloud metadata.
assert hasattr(Node, "start_api_server")
Node.start_api_server = lambda *args, **kwargs: None

NODE = {
    "num_cpus": 1,
    "num_gpus": 0,
    "resources": {"TPU": 0},
    "node_ip_address": "127.0.0.1",
    "object_store_memory": 80 * 2**20,
    "include_dashboard": False,
}

cluster = Cluster()
try:
    cluster.add_node(**NODE)
    os.environ["DOOMED_NODE"] = "1"
    doomed = cluster.add_node(**NODE)
    print("address", cluster.address, flush=True)
    for _ in sys.stdin:
        cluster.remove_node(doomed, allow_graceful=False)
finally:
    cluster.shutdown()
