"""The torch that an engine's source needs because of the stable API that it targets."""

import re

from rocbuild.project.cmake import Script

_TARGET = re.compile(r"TORCH_TARGET_VERSION=0x([0-9A-Fa-f]{2})([0-9A-Fa-f]{2})")


def stable_api(script: Script) -> str:
    """The lowest version that is targeted, since a branch that could not be decided may be CUDA's."""
    targets = (_TARGET.search(word) for call in script.calls for word in call.arguments)
    versions = [(int(found[1], 16), int(found[2], 16)) for found in targets if found]
    return "{}.{}.0".format(*min(versions)) if versions else ""
