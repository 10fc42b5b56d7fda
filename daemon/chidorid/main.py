"""The `chidorid` command."""

import argparse
import gc
import os
import shutil
import signal
import sys
from importlib import import_module
from pathlib import Path

from chidori_journal.errors import ChidoriError
from chidori_proto.discovery import EXIT_HOME_LOCKED, default_home
from chidori_proto.release import VERSION
from chidorid.home import Home, HomeLocked
from chidorid.restarting import start_anew

# Python's default is 700. The objects of calls in flight would then often be visited just before they are freed.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 5000


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="chidorid", description="Run the daemon in the foreground. SIGTERM or Ctrl-C stops it."
    )
    parser.add_argument("--home", type=Path, default=default_home(), help="its folder (default: %(default)s)")
    parser.add_argument(
        "--config",
        type=Path,
        default=os.environ.get("CHIDORI_CONFIG") or None,
        help="a TOML file (default: $CHIDORI_CONFIG, or config.toml in its folder if there is one)",
    )
    parser.add_argument(
        "--scratch", action="store_true", help="for tests: stop when stdin closes, and delete its folder"
    )
    parser.add_argument("--check", action="store_true", help="only check the config, and exit with 1 if it is bad")
    parser.add_argument("--version", action="version", version=VERSION)
    arguments = parser.parse_args()
    home, config_path = Home(arguments.home.absolute()), arguments.config
    try:
        if config_path is None and (home.path / "config.toml").exists():
            config_path = home.path / "config.toml"
        if not arguments.check:
            _serve(home, config_path, scratch=arguments.scratch)
        elif config_path:
            _check(config_path)
    except (ChidoriError, OSError) as error:
        print(f"chidorid: {error}", file=sys.stderr)
        sys.exit(EXIT_HOME_LOCKED if isinstance(error, HomeLocked) else 1)


def _check(config_path: Path) -> None:
    from chidorid.server.config_check import check_config  # It is slow to import.

    check_config(config_path)


def _serve(home: Home, config_path: Path | None, *, scratch: bool) -> None:
    if scratch and home.path.exists() and {path.name for path in home.path.iterdir()} - {"daemon.log"}:
        raise ChidoriError(f"--scratch would delete {home.path}, which is not empty; name a new folder with --home")
    home.lock()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # The server handles these two signals once it has started.
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    # gRPC reads this on import. Its fork handlers crash children that are spawned under load.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    gc.disable()  # The imports make much that stays and little garbage, so collecting would only slow the start.
    _import_structlog_alone()
    import uvloop

    from chidorid.allocator import keep_little_free_memory
    from chidorid.config import Config, load_config
    from chidorid.logs import configure_logs
    from chidorid.server.daemon import serve

    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    gc.enable()
    config = load_config(config_path) if config_path else Config()
    configure_logs()
    keep_little_free_memory()
    restarts = uvloop.run(serve(home, config, scratch=scratch))
    if scratch:
        shutil.rmtree(home.path)
    elif restarts:
        start_anew()


def _import_structlog_alone() -> None:
    """Keep structlog from importing rich. That takes 3 MiB, for a kind of traceback that the daemon never prints."""
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]
        import_module("structlog")
        del sys.modules["rich"]
