"""NVSHMEM, DeepEP and torchcomms."""

from envfix.problems.catalogue import Layer, Problem

TORCHCOMMS_PLACEHOLDER = Problem(
    "torchcomms-placeholder",
    "warning",
    Layer.PACKAGES,
    "The torchcomms on PyPI only reserves the name, and raises ImportError. The real wheels are on the PyTorch index.",
    "install torchcomms from the PyTorch index, for the same release and CUDA variant as torch",
    proved_by=("torchcomms",),
)
TORCHCOMMS_MISMATCH = Problem(
    "torchcomms-mismatch",
    "error",
    Layer.PACKAGES,
    "torchcomms is compiled against one release of torch and one CUDA major, and does not load with another.",
    TORCHCOMMS_PLACEHOLDER.remedy,
    proved_by=("torchcomms",),
)
CTRAN_OFF = Problem(
    "ncclx-ctran-off",
    "error",
    Layer.VARIABLES,
    "The windows of torchcomms' ncclx backend need CTRAN, which is off by default: registering one succeeds, and the "
    "first put fails. Once on, CTRAN must read each node's name from a topology file.",
    "set NCCL_CTRAN_ENABLE=1 and, in the same step, point NCCL_TOPO_FILE_PATH at a file that is local to each node and "
    "holds DEVICE_NAME=<its host name>",
    proved_by=("torchcomms",),
)
CTRAN_TOPOLOGY = Problem(
    "ncclx-topology",
    "error",
    Layer.VARIABLES,
    "CTRAN reads each node's name from a topology file, by default /etc/fbwhoami, which exists only inside Meta. With "
    "no name a communicator does not start; with one name on several nodes, CTRAN takes them all for one.",
    "point NCCL_TOPO_FILE_PATH at a file that is local to each node and holds DEVICE_NAME=<its host name>",
    proved_by=("torchcomms",),
)
NVSHMEM_MISMATCH = Problem(
    "nvshmem-version-mismatch",
    "error",
    Layer.PACKAGES,
    "An extension holds the NVSHMEM device library that it was linked with. NVSHMEM starts only if the host library "
    "that loads has the same major version and no lower a minor; torch 2.9 and later load their own first.",
    "rebuild the extension against the NVSHMEM that torch loads, with NVSHMEM_DIR unset",
)
NVSHMEM_PLUGIN = Problem(
    "nvshmem-plugin-missing",
    "error",
    Layer.LIBRARIES,
    "NVSHMEM loads its bootstrap and its transports as plugins. Without the first it does not start, and without a "
    "transport it cannot reach another node.",
    "install a complete NVSHMEM, with its plugins beside libnvshmem_host",
    proved_by=("nvshmem",),
)
IBGDA_UNAVAILABLE = Problem(
    "nvshmem-ibgda",
    "error",
    Layer.HOST,
    "With IBGDA, the GPU rings the network card's doorbell itself, which the driver allows only with "
    "PeerMappingOverride. Otherwise the CPU has to ring it: through GDRCopy or, from NVSHMEM 3.4.5, host memory.",
    'load the nvidia module with NVreg_EnableStreamMemOPs=1 NVreg_RegistryDwords="PeerMappingOverride=1;" on every '
    "node, or install GDRCopy and load gdrdrv",
)
DEEPEP_NCCL = Problem(
    "deepep-nccl-too-old",
    "error",
    Layer.PACKAGES,
    "DeepEP 2 runs on NCCL's device API, and needs a newer NCCL than several releases of torch pin. torch works with a "
    "newer NCCL than its own.",
    "install a newer NCCL over torch's pin",
    proved_by=("nccl",),
)
DEEPEP_OTHER_NCCL = Problem(
    "deepep-nccl-differs",
    "error",
    Layer.LIBRARIES,
    "DeepEP 2 locates NCCL through EP_NCCL_ROOT_DIR, NCCL_DIR or the installed wheel, and refuses to import if another "
    "one is loaded.",
    "make them one file: unset those variables, or drop the other NCCL from LD_PRELOAD",
)
DEEPEP_GPU = Problem(
    "deepep-gpu-unsupported",
    "error",
    Layer.BUILD,
    "DeepEP's kernels need Hopper or later. Releases 1.1 and 1.2 can be built for Ampere, within one node.",
    "run DeepEP on Hopper or later GPUs, or choose another all-to-all backend",
)
DEEPEP_NEEDS = Problem(
    "deepep-requirement",
    "warning",
    Layer.PACKAGES,
    "DeepEP's metadata lists no requirements, so no installer checks the torch and the NVSHMEM that it supports.",
    "install a supported release, then rebuild DeepEP",
)
DEEPEP_WITHOUT_NVSHMEM = Problem(
    "deepep-without-nvshmem",
    "error",
    Layer.PACKAGES,
    "Where DeepEP's build finds no NVSHMEM, it only warns, and leaves out the multi-node and low-latency kernels.",
    "install NVSHMEM's wheel or set NVSHMEM_DIR, then rebuild DeepEP",
)
DEEPEP_TOOLKIT = Problem(
    "deepep-toolkit",
    "error",
    Layer.TOOLCHAIN,
    "DeepEP 2 compiles its kernels at first use, so every node needs the CUDA toolkit at run time.",
    "install the CUDA toolkit on every node (a devel image, not a runtime one), and point CUDA_HOME at it",
)
