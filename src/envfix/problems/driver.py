"""GPUs and their driver."""

from envfix.problems.catalogue import Layer, Problem

NO_GPU = Problem(
    "no-gpu",
    "note",
    Layer.DRIVER,
    "That is normal on a login node, a CI runner or a laptop. Nothing was checked against a GPU or a driver.",
    "to check against the machine that will run the job, add --gpu NAME --driver VERSION",
)
DRIVER_MISSING = Problem(
    "driver-missing",
    "error",
    Layer.DRIVER,
    "CUDA needs NVIDIA's kernel module and its library, libcuda. No wheel carries either.",
    "install the NVIDIA driver on the host; start containers with GPU access",
)
DRIVER_MISMATCH = Problem(
    "driver-mismatch",
    "error",
    Layer.DRIVER,
    "The driver's kernel module and its libraries must be of one version. They differ after an upgrade until the next "
    "reboot, or when an image brings driver libraries of its own.",
    "reboot, so that the new kernel module loads; in a container, remove the driver packages from the image",
)
DRIVER_LACKS_GPU = Problem(
    "driver-lacks-gpu",
    "error",
    Layer.DRIVER,
    "A driver knows only the GPUs that existed at its release, and later branches drop old generations.",
    "install a driver branch that supports the GPU",
)
KERNEL_MODULE_FLAVOUR = Problem(
    "kernel-module-flavour",
    "error",
    Layer.DRIVER,
    "NVIDIA's open kernel module drives Turing and later. Blackwell and later work with no other.",
    "install the flavour of the kernel module that the GPU needs, and reboot",
)
DRIVER_HANGS = Problem(
    "driver-hangs",
    "error",
    Layer.DRIVER,
    "A call into the driver did not return. Jobs will hang the same way; usually a GPU has faulted.",
    "look for Xid lines in the kernel log, then reset the GPU or reboot the node",
)
CUDA_INIT_FAILS = Problem(
    "cuda-init-fails",
    "error",
    Layer.SYMPTOM,
    "Every CUDA program starts with this call, so none can run here.",
    "run nvidia-smi and read the kernel log for NVRM lines; reloading nvidia_uvm or a reboot often cures it",
)
DRIVER_STUB = Problem(
    "driver-stub",
    "error",
    Layer.DRIVER,
    "The toolkit's stubs are for linking on machines without a driver. With one, CUDA fails with error 34.",
    "keep the stubs folder out of LD_LIBRARY_PATH and /etc/ld.so.conf.d, and delete links to the stub",
    proved_by=("ptx",),
)
DRIVER_SHADOWED = Problem(
    "driver-shadowed",
    "error",
    Layer.DRIVER,
    "A copy from another driver release, usually the toolkit's compat folder, comes before the driver's own library. "
    "It fails with error 803 if it does not suit the kernel module, and with 804 on a GPU not made for data centres.",
    "keep that folder out of LD_LIBRARY_PATH and /etc/ld.so.conf.d, or uninstall the cuda-compat package",
    proved_by=("ptx",),
)
