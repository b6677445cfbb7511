"""The installed package that is another build of an absent one, as opencv-python-headless is of opencv-python."""

from envfix.collect.reading import Reading
from envfix.formats.top_modules import top_modules
from envfix.matrix.needs import VariantWord
from envfix.model.gpu_wheels import is_gpu_runtime, is_named_for_gpu


def stand_in_for(name: str, reading: Reading) -> str:
    """Its name, or "". Nothing stands in for a GPU build or for NVIDIA's wheels."""
    if is_named_for_gpu(name) or is_gpu_runtime(name):
        return ""
    words = {row.word for row in reading.matrix.rows(VariantWord)}

    def marks_variant(word: str) -> bool:
        return word in words or is_named_for_gpu(word)

    def unmarked(name: str) -> list[str]:
        return [word for word in name.split("-") if not marks_variant(word)]

    for other in reading.env.installed.values():
        modules = top_modules(other) if unmarked(other.name) == unmarked(name) else ()
        # psycopg-binary holds psycopg_binary, which goes beside psycopg and not in its place.
        if modules and not any(marks_variant(word) for module in modules for word in module.lower().split("_")):
            return other.name
    return ""
