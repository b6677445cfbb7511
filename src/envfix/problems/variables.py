"""Environment variables."""

from envfix.problems.catalogue import Layer, Problem

VISIBLE_DEVICES_INVALID = Problem(
    "visible-devices-invalid",
    "error",
    Layer.VARIABLES,
    "CUDA reads CUDA_VISIBLE_DEVICES up to the first entry that names no GPU, and refuses a list that names one twice. "
    "With no GPU left, it does not start.",
    "list the GPUs' indices or UUIDs, separated by commas, or unset CUDA_VISIBLE_DEVICES",
)
VISIBLE_DEVICES_TRUNCATED = Problem(
    "visible-devices-truncated",
    "warning",
    Layer.VARIABLES,
    "CUDA silently drops the first entry of CUDA_VISIBLE_DEVICES that names no GPU, and all that follow it.",
    "list only GPUs that exist, separated by commas",
)
GPUS_HIDDEN = Problem(
    "gpus-hidden",
    "note",
    Layer.VARIABLES,
    "This is the usual way to keep a program on the CPU, and how a scheduler marks a job that asked for no GPU.",
    "if the job needs a GPU, unset CUDA_VISIBLE_DEVICES; under a scheduler, ask it for one",
)
DEVICE_ORDER_INVALID = Problem(
    "device-order-invalid",
    "error",
    Layer.VARIABLES,
    "With any value of CUDA_DEVICE_ORDER but its two exact words, even an empty one, CUDA fails with error 101.",
    "set CUDA_DEVICE_ORDER to PCI_BUS_ID or FASTEST_FIRST, or unset it",
)
JIT_SETTING_BLOCKS_KERNELS = Problem(
    "jit-setting-blocks-kernels",
    "error",
    Layer.VARIABLES,
    "CUDA_FORCE_PTX_JIT makes the driver ignore compiled kernels, and CUDA_DISABLE_PTX_JIT makes it ignore PTX. Where "
    "that leaves no code for the GPU, kernels fail with 'no kernel image is available'.",
    "unset the variable",
)
ALLOCATOR_CONFIG_INVALID = Problem(
    "allocator-config-invalid",
    "error",
    Layer.VARIABLES,
    "torch refuses an allocator setting that it cannot parse, on import or at the first CUDA call.",
    "write option:value pairs separated by commas, with True and False capitalised",
)
ARCH_LIST_INVALID = Problem(
    "arch-list-invalid",
    "error",
    Layer.VARIABLES,
    "torch builds no CUDA extension, at install time or on first use, while TORCH_CUDA_ARCH_LIST has an entry that it "
    "or nvcc does not know.",
    "separate the entries with one semicolon or one space, as in 8.0;9.0+PTX",
)
ARCH_LIST_LACKS_GPU = Problem(
    "arch-list-lacks-gpu",
    "warning",
    Layer.VARIABLES,
    "Extensions built with this TORCH_CUDA_ARCH_LIST compile, and then fail on this GPU with 'no kernel image is "
    "available'.",
    "add the GPU's architecture to TORCH_CUDA_ARCH_LIST or unset it, and rebuild the extensions",
)
NCCL_TUNING_INVALID = Problem(
    "nccl-tuning-invalid",
    "error",
    Layer.VARIABLES,
    "NCCL fails on a word in NCCL_ALGO or NCCL_PROTO that it does not know, and on a collective for which they leave "
    "no algorithm or no protocol.",
    "correct the value on every rank, or unset it and let NCCL choose",
)
VARIABLE_INVALID = Problem(
    "variable-invalid",
    "error",
    Layer.VARIABLES,
    "The program that reads this variable fails on its value.",
    "correct the value, or unset the variable",
)
VARIABLE_IGNORED = Problem(
    "variable-ignored",
    "warning",
    Layer.VARIABLES,
    "The installed version does not read this name, or does not understand this value, so the setting does not do "
    "what it says.",
    "use a name and a value that the installed version reads, or unset the variable",
)
VARIABLE_RENAMED = Problem(
    "variable-renamed",
    "note",
    Layer.VARIABLES,
    "The old name still works in the installed version.",
    "set the new name too",
)
VARIABLE_MISSPELT = Problem(
    "variable-misspelt",
    "warning",
    Layer.VARIABLES,
    "No known release reads this name, and it is one slip away from a name that is read.",
    "correct the name",
)
FLIGHT_RECORDER_VARIABLES = Problem(
    "flight-recorder-variables",
    "warning",
    Layer.VARIABLES,
    "The flight recorder keeps a trace of collectives only while its buffer has a size. Every torch that has the "
    "recorder reads TORCH_NCCL_TRACE_BUFFER_SIZE; newer ones prefer TORCH_FR_BUFFER_SIZE.",
    "always set TORCH_NCCL_TRACE_BUFFER_SIZE and, where torch reads it, TORCH_FR_BUFFER_SIZE beside it",
)
