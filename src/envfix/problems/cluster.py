"""What shows only when nodes are compared."""

from envfix.problems.catalogue import Layer, Problem

NODES_DIFFER = Problem(
    "nodes-differ",
    "warning",
    Layer.HOST,
    "One odd node can hang or slow a whole job. With another NCCL or torch, its ranks cannot work with the others.",
    "make these nodes like the others, or leave them out of the job",
)
SNAPSHOT_UNREADABLE = Problem(
    "snapshot-unreadable",
    "warning",
    Layer.HOST,
    "That node was neither checked nor compared.",
    "take its snapshot again",
)
