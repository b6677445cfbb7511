"""The variables that a snapshot may hold."""

import re
from collections.abc import Mapping

from envfix.model.text import names_secret, without_credentials

_ALLOWED = re.compile(
    r"(CUDA|CUBLAS|CUDNN|NCCL|GLOO|TORCH|PYTORCH|TRITON|NVSHMEM|DS|EP|FI|OFI_NCCL|UCX)_\w+"
    r"|NVIDIA_(VISIBLE_DEVICES|DRIVER_CAPABILITIES|TF32_OVERRIDE)|LD_(LIBRARY_PATH|PRELOAD)|PYTHON(PATH|NOUSERSITE)"
    r"|CC|CXX|CUDACXX|CUDAHOSTCXX|NVCC_(CCBIN|PREPEND_FLAGS|APPEND_FLAGS)|MAX_JOBS|OMP_NUM_THREADS"
    r"|SLURM_(JOB_ID|JOB_NUM_NODES|NNODES|NTASKS|PROCID|LOCALID|GPUS_ON_NODE|GPUS_PER_TASK|STEP_ID)"
    r"|(LOCAL_|GROUP_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|PET_NNODES"
)


def read_variables(environ: Mapping[str, str]) -> dict[str, str]:
    names = sorted(name for name in environ if _ALLOWED.fullmatch(name) and not names_secret(name))
    return {name: without_credentials(environ[name]) for name in names}
