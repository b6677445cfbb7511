"""How a job is launched, and which problems must stop it."""

from envfix.model.findings import Finding
from envfix.problems.catalogue import Layer, Problem, catalogue

MORE_RANKS_THAN_GPUS = Problem(
    "more-ranks-than-gpus",
    "error",
    Layer.JOB,
    "A rank without a GPU of its own fails with `invalid device ordinal`, and NCCL refuses two ranks on one GPU.",
    "start one rank for each GPU; if the ranks share GPUs on purpose, pass --ignore more-ranks-than-gpus",
)
PORT_IN_USE = Problem(
    "port-in-use",
    "error",
    Layer.JOB,
    "The ranks meet at this port. Another job holds it, or what is left of an earlier one.",
    "choose another port with --master_port, or stop the process that holds this one",
)
PARALLEL_SIZES_MISMATCH = Problem(
    "parallel-sizes-mismatch",
    "error",
    Layer.JOB,
    "The sizes of the parallel dimensions must multiply to the number of ranks, or the device mesh cannot be built.",
    "change the sizes or the number of ranks",
)
JOB_CRASHED = Problem(
    "job-crashed",
    "error",
    Layer.SYMPTOM,
    "Native code crashed, and the signal alone does not show why. Python's fault handler was on: its stack, above, "
    "names the call that was running.",
    "run `envfix verify`, which imports each native package alone",
)

_PARTS_A_JOB_MAY_NOT_USE = (Layer.PACKAGES, Layer.TOOLCHAIN)


def stops_job(finding: Finding) -> bool:
    """Whether every GPU job meets this error, unlike one in a package or a feature that it may never use."""
    optional = catalogue()[finding.id].layer in _PARTS_A_JOB_MAY_NOT_USE or finding.id.startswith("addon-")
    return finding.severity == "error" and not optional
