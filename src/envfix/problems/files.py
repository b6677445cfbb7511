"""Installed files that are not what their metadata says."""

from envfix.problems.catalogue import Layer, Problem

FILES_MISSING = Problem(
    "files-missing",
    "error",
    Layer.FILES,
    "An install was interrupted, or removing a package took away files that another one shared. pip and uv go by the "
    "metadata, so their checks pass and installing again does nothing.",
    "reinstall the package",
)
FILES_OVERWRITTEN = Problem(
    "files-overwritten",
    "error",
    Layer.FILES,
    "Wheels for different CUDA majors, like some other pairs, install to the same paths. The last one installed wins "
    "with no warning, and uninstalling either deletes the files of both.",
    "remove the wheel that is not needed, then reinstall the other",
)
FILES_CHANGED = Problem(
    "files-changed",
    "note",
    Layer.FILES,
    "They were edited, stripped or replaced after the install. envfix takes that as deliberate.",
    "",
)
WHEEL_FOR_OTHER_PYTHON = Problem(
    "wheel-for-other-python",
    "warning",
    Layer.FILES,
    "It was copied here, or installed with --target by another Python. This interpreter passes over its compiled "
    "modules, so whatever needs them fails to import.",
    "reinstall the package",
)
METADATA_DAMAGED = Problem(
    "metadata-damaged",
    "warning",
    Layer.FILES,
    "Without its dist-info and a sound RECORD, a package still imports, but installers cannot upgrade or remove it "
    "cleanly and its files cannot be checked.",
    "reinstall the package",
)
DUPLICATE_METADATA = Problem(
    "duplicate-metadata",
    "warning",
    Layer.FILES,
    "One version was installed or copied over another. importlib.metadata and installers may report either, so "
    "version checks go wrong, and the old version's modules can still be imported.",
    "delete the metadata of the version that is not on disk",
)
INSTALL_LEFTOVERS = Problem(
    "install-leftovers",
    "warning",
    Layer.FILES,
    "pip renames what it replaces to start with a tilde, and deletes it at the end. These are from a run that did not "
    "get there: they take space, and pip warns of an invalid distribution.",
    "delete them, unless pip is still running",
)
PACKAGE_SHADOWED = Problem(
    "package-shadowed",
    "error",
    Layer.FILES,
    "PYTHONPATH and the user site come before the environment's own packages, so a copy there is imported whatever "
    "the environment has installed.",
    "take the folder off PYTHONPATH, or set PYTHONNOUSERSITE=1",
)
CONDA_PIP_OVERLAP = Problem(
    "conda-pip-overlap",
    "note",
    Layer.FILES,
    "Conda and pip do not know of each other's files, so the next change by either can leave a mix of two versions.",
    "remove the package with both, then install it with one",
)
