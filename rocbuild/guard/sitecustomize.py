"""Python imports a module of this name as it starts, in an engine's subprocesses too."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

importlib.import_module("rocbuild_guard").install(os.environ.get("ROCBUILD_ENGINE_PREFIX", ""))

# This one hides any other of its name, such as the emulator's or the user's.
_elsewhere = [folder for folder in sys.path if folder != os.path.dirname(__file__)]  # noqa: PTH120
_hidden = importlib.machinery.PathFinder.find_spec(__name__, _elsewhere)
if _hidden and _hidden.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules[__name__])
