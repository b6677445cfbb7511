"""The `envfix` command. Starting the driver takes as long as loading envfix, so the two overlap."""

import gc
import os
import sys

_PLAIN_FLAGS = {"--json", "--strict", "--quick", "--require-gpu"}


def _ask_early(arguments: list[str]) -> None:
    """Only for a command line that is certain to examine this machine, and not as one of a job's many ranks."""
    words = [word for word in arguments[1:] if word not in _PLAIN_FLAGS]
    plain = arguments[:1] in (["doctor"], ["verify"]) and (not words or (len(words) == 2 and words[0] == "--python"))
    if plain and sys.platform == "linux" and os.environ.keys().isdisjoint(("RANK", "SLURM_PROCID")):
        from envfix.collect.questions import ask_early

        ask_early(words[1] if words else None)


def main() -> None:
    gc.set_threshold(50_000)  # envfix makes many small objects and few cycles
    _ask_early(sys.argv[1:])
    from envfix.cli import main as command_line

    command_line.main()


if __name__ == "__main__":
    main()
