"""Every way in which a command can fail, and the exit code of each."""

from collections.abc import Iterable

from rocbuild.findings import Finding


class RocbuildError(Exception):
    """A failure that the user can act on: `message` names the cause, `fix` says what to try."""

    exit_code: int
    kind: str

    def __init__(self, message: str, *, fix: str = "", findings: Iterable[Finding] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix
        self.findings = tuple(findings)

    def as_finding(self) -> Finding:
        return Finding(self.kind, "error", self.message, self.fix)


class CheckError(RocbuildError):
    """A check failed: verify, doctor, check-model, selftest, or a build's own verification."""

    exit_code = 1
    kind = "check-failed"


class InputError(RocbuildError):
    """A bad option, profile, patch file or input file."""

    exit_code = 2
    kind = "bad-input"


class UnavailableError(RocbuildError):
    """A source or toolchain is missing, unusable or could not be downloaded or stored."""

    exit_code = 3
    kind = "unavailable"


class PatchError(RocbuildError):
    """A patch does not apply."""

    exit_code = 4
    kind = "patch-failed"


class CompileError(RocbuildError):
    """Configuring or compiling failed."""

    exit_code = 5
    kind = "compile-failed"


class InternalError(RocbuildError):
    """rocbuild itself failed. This is a bug, and says nothing about what was to be built or checked."""

    exit_code = 70
    kind = "internal-error"


class StoppedError(RocbuildError):
    """Stopped by Ctrl-C or SIGTERM."""

    exit_code = 130
    kind = "interrupted"


class ReaderGoneError(RocbuildError):
    """Standard output was a pipe whose reader stopped early, as `head` does. Nothing more is printed."""

    exit_code = 141
    kind = "interrupted"
