"""An engine's source: a release from the index, a git commit, or a local tree or archive."""

from rocbuild.source.copying import copy_source
from rocbuild.source.fetch import fetch_source
from rocbuild.source.model import Source

__all__ = ["Source", "copy_source", "fetch_source"]
