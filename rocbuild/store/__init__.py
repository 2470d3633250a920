"""The cache: downloads, locks and writes that survive being interrupted at any moment."""

from rocbuild.base.files import atomic_write, remove, sha256_of
from rocbuild.store.archive import unpack
from rocbuild.store.cache import Store

__all__ = ["Store", "atomic_write", "remove", "sha256_of", "unpack"]
