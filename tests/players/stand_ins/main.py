"""Reads the command line as a Unity player does, and connects."""

import json
import os
import sys
import time
from importlib import import_module
from pathlib import Path

from .options import Options


def main(options_json):
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from .game import Game

    options = Options(**json.loads(options_json))
    flags = dict(zip(sys.argv[1:], sys.argv[2:], strict=False))
    game = Game(options, Path(flags.get("-logFile", os.devnull)), renders="-nographics" not in sys.argv)
    proxies = [name for name in os.environ if name.lower().endswith("_proxy")]
    game.record(
        {"arguments": sys.argv[1:], "folder": str(Path.cwd()), "home": str(Path.home()), "proxies": proxies}
    )
    if options.needs_display and game.renders and not os.environ.get("DISPLAY"):
        game.log("Unable to open a display")
        sys.exit(1)
    if options.never_connects:
        game.log("Waiting for a click")
        time.sleep(3600)
    port = flags["--mlagents-port" if options.protocol == "1.x" else "--port"]
    module = {"API-2": "api2", "API-4": "api4", "1.x": "api1x"}[options.protocol]
    import_module(f".{module}", __package__).play(game, int(port))
