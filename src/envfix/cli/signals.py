"""How a command is stopped."""

import signal


def stop_like_ctrl_c() -> None:
    """A scheduler's stop or a dropped connection unwinds too, so that a change in progress is rolled back."""
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:  # not under nohup
            signal.signal(getattr(signal, name), signal.default_int_handler)
