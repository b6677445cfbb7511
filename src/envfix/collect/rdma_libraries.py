"""libibverbs and NCCL's network plugin, as a child process finds them."""

import os
import re
from dataclasses import replace

from envfix.collect.reading import Reading
from envfix.model.codec import decode
from envfix.model.network import Network, Verbs
from envfix.probes.child import Child

_VERBS_TIMEOUT = 20.0
_LOADED_BY_ANY_FRAMEWORK = re.compile(r"lib(cudart|nccl)\.so")


def with_rdma_libraries(network: Network, reading: Reading) -> Network:
    """Add what a child process finds when it loads libibverbs and NCCL's network plugin, where NCCL would."""
    env = reading.env
    asks_for_plugin = (env.variable("NCCL_NET") or "ib").lower() not in ("ib", "socket")
    if not (network.rdma_devices or asks_for_plugin):
        return network
    nccl = env.library("libnccl.so.2")
    folders = [os.path.dirname(nccl.path), ""] if nccl else [""]

    def anywhere(names: list[str]) -> list[str]:
        return [os.path.join(folder, name) for folder in folders for name in names]

    named = [name for name in (env.variable("NCCL_NET_PLUGIN") or "").split(",") if name]
    plugins = [file for name in named for file in (name, f"libnccl-net-{name}.so")] or ["libnccl-net.so"]
    libraries = [*filter(None, [env.variable("NCCL_IBVERBS_LIB")]), "libibverbs.so", "libibverbs.so.1"]
    loaded = [library.path for library in env.libraries or () if not library.stub]
    arguments = {"libraries": anywhere(libraries), "plugins": anywhere(plugins), "loaded_by_torch": loaded}
    child = Child([reading.python.executable], "verbs", arguments, environ=reading.environ, timeout=_VERBS_TIMEOUT)
    result = child.wait().result
    if result is None or result["status"] != "passed":
        return network
    plugin, error = result["plugin"], result["plugin_error"]
    if env.torch is None and _LOADED_BY_ANY_FRAMEWORK.match(error):
        plugin, error = None, ""
    return replace(network, verbs=decode(Verbs, result["verbs"]), nccl_plugin=plugin, nccl_plugin_error=error)
