"""What shows only when the ranks of a job meet."""

from envfix.problems.catalogue import Layer, Problem

RANK_MISSING = Problem(
    "rank-missing",
    "error",
    Layer.JOB,
    "Every other rank of a job would wait for it until the job's own timeout.",
    "read the launcher's output for that rank; if it did start, let it reach rank 0, or name an open port with --port",
)
RANK_DIED = Problem(
    "rank-died",
    "error",
    Layer.JOB,
    "A job ends, or hangs in its next collective, when one of its ranks is lost.",
    "read the launcher's output and that node's kernel log, which shows a kill for lack of memory",
)
RANK_CANNOT_START = Problem(
    "rank-cannot-start",
    "error",
    Layer.JOB,
    "It cannot take part in the job's collectives.",
    "run `envfix doctor` on that node",
)
NODE_FAILS = Problem(
    "node-fails-collectives",
    "error",
    Layer.HOST,
    "Collectives fail whenever this node takes part.",
    "leave it out of the job, and run `envfix doctor --for multi-node` on it",
)
LINK_FAILS = Problem(
    "link-fails",
    "error",
    Layer.HOST,
    "Collectives fail between these two nodes.",
    "check the routes, firewall and switch ports between them, and NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME on both",
)
COLLECTIVE_FAILS = Problem(
    "collective-fails",
    "error",
    Layer.SYMPTOM,
    "A job on these ranks will fail the same way, and no single node or link explains it.",
    "run `envfix doctor --for multi-node` on a node; NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME must name an interface "
    "that joins all nodes",
)
NODE_SLOW = Problem(
    "node-slow",
    "warning",
    Layer.HOST,
    "A collective runs at the pace of its slowest node.",
    "compare its adapters and link rates with the others': `envfix snapshot` on each, then `envfix doctor --from`",
)
LINK_SLOW = Problem(
    "link-slow",
    "warning",
    Layer.HOST,
    "A collective runs at the pace of its slowest link. Both nodes are fast with other partners.",
    "check the cables and switch ports between them, and what else uses that path",
)
