"""The errors that the public API raises."""

from rocbuild.base.errors import InputError, RocbuildError

__all__ = ["InputError", "RocbuildError"]
