"""The probes that compile CUDA code."""

import os
import tempfile

from envfix.model.toolchain import activated_path
from envfix.probes.bench import Bench, NotHere, Outcome, probe


@probe("extension", torch=True, on_request=True)
def cuda_extension(bench: Bench) -> Outcome:
    return _build(bench, "extension")


@probe("deepspeed", torch=True)
def fused_adam_step(bench: Bench) -> Outcome:
    if "deepspeed" not in bench.env.installed:
        raise NotHere("DeepSpeed is not installed")
    tools = bench.env.toolchain
    prebuilt = tools and tools.deepspeed_ops and "fused_adam" in tools.deepspeed_ops.ops
    if not (prebuilt or (tools and tools.toolkit and tools.toolkit.has_nvcc)):
        raise NotHere("there is no CUDA toolkit to compile FusedAdam with")
    return _build(bench, "fused_adam")


def _build(bench: Bench, program: str) -> Outcome:
    """An empty folder makes it compile for real, and leaves nothing behind."""
    assert bench.env.python is not None
    folder = tempfile.mkdtemp(dir=bench.scratch)
    variables = {
        "PATH": activated_path(bench.environ, bench.env.python),
        "TORCH_EXTENSIONS_DIR": folder,
        "TRITON_CACHE_DIR": os.path.join(folder, "triton"),
    }
    return bench.run(program, variables, devices=[one.index for one in bench.free_devices()])
