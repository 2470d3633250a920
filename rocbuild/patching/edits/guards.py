"""Follow CUDA where a test of its version or arch would leave HIP with a branch that does not work.

To HIP these macros are undefined or small, so it takes the branch for the oldest CUDA. Each guard is decided
as HIP and as nvcc would decide it. Where they differ and HIP's branch is a stub, the condition is rewritten
to nvcc's answer, provided that HIP can compile that branch.
"""

import copy
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from rocbuild.errors import PatchError
from rocbuild.findings import Finding
from rocbuild.patching.edits.guard_uses import Guard, find_guards
from rocbuild.patching.edits.stubs import Effect, effect_of_statements, effects_of_definitions
from rocbuild.patching.model import CudaGuards
from rocbuild.patching.work_copy import WorkCopy
from rocbuild.project.cpp.directives import Reach
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import Span, closing, statements, without_comments
from rocbuild.project.cpp.macros import Macros
from rocbuild.project.tree import Splice

_ARCHS = ("800", "900", "750", "610")
"""The cards whose branch is tried, in this order."""
_HOST = ""
_IN_DEVICE_PASS = "defined(__HIP_DEVICE_COMPILE__)"
_SILENT_FAULTS = {Effect.ABORTS: "aborts", Effect.DUMMY: "gives a dummy result", Effect.EMPTY: "is empty"}
_HIP_HAS = re.compile(r"\batomicAdd\s*\(\s*double\s*\*[^;{]*\{")
_COMPUTES = re.compile(r"<<<|\b(?:cutlass|cudnn|cudaLaunch|cuLaunch)")
_MAX_NESTING = 8
_FIX = "With --patch, give it a branch that works on any card, or drop the source."


class _Choice:
    """A guard, with the branch that HIP takes and the one that nvcc takes for an arch."""

    def __init__(self, guard: Guard, hip: Macros, arch: str) -> None:
        self.guard, self.arch = guard, arch
        self._hip_macros, self._cuda_macros = hip, guard.reading.cuda(arch)
        self._hip_branch = guard.conditional.taken(self._hip_macros, unlike=self._cuda_macros)
        self._cuda_branch = guard.conditional.taken(self._cuda_macros, unlike=self._hip_macros)

    @cached_property
    def _hip(self) -> File:
        return _excerpt(self.guard.file, self._hip_branch.body, self._hip_macros)

    @cached_property
    def _cuda(self) -> File:
        return _excerpt(self.guard.file, self._cuda_branch.body, self._cuda_macros)

    @cached_property
    def fault(self) -> Effect | None:
        """What HIP's branch does, if CUDA's does better."""
        if self._hip_branch == self._cuda_branch or self._cuda_branch.fails or _has_error(self._cuda):
            return None
        if self._hip_branch.fails or _has_error(self._hip):
            return Effect.ABORTS
        return self._fault_in_statements() if self.guard.holds_statements else self._fault_in_definitions()

    def is_portable(self, nvidia_only: str) -> bool:
        cuda, usage = self._cuda, self.guard.reading.usage
        directives = (f"#{d.name} {d.argument}" for d, reach in cuda.directives if reach)
        texts = [cuda.code_with_literals, *directives]
        called = usage.callees(piece for word in cuda.words for piece in usage.named.get(word, ()))
        texts += [piece.code for piece in called]
        for name in set(re.findall(r"\b(\w+)\s*(?:<[^;()]*>)?\s*\(", cuda.code)) - usage.named.keys():
            texts += self._guarded_definitions(name)
        return not any(re.search(nvidia_only, text) for text in texts)

    def can_be_missed(self, hints: str) -> bool:
        """Whether HIP does right to skip CUDA's branch."""
        if self.arch == _HOST:  # Mostly settings, and features that say when they are missing.
            return self.fault is Effect.ABORTS or not _COMPUTES.search(self._cuda.code)
        if self.fault is not Effect.EMPTY or not self.guard.holds_statements:
            return False
        code = self._cuda.code_with_literals
        if all(re.search(hints, code[start:end]) for start, end in statements(code, 0, len(code))):
            return True
        # An A100 skips it too, and the function does something without it.
        piece = self.guard.piece
        rest = piece.code[len(piece.declaration.head) :] if piece and piece.declaration else ""
        return self.arch != _ARCHS[0] and effect_of_statements(re.sub("#.*", "", rest)) is Effect.WORKS

    def rewritten(self) -> Iterator[Splice]:
        reading = self.guard.reading
        for branch in self.guard.conditional.branches[:-1]:
            condition = _settled(branch.condition, self._cuda_macros, reading.dependent)
            if self.guard.conditional.is_directive:
                on_host = _settled(branch.condition, reading.cuda(_HOST), reading.dependent)
                condition = f"{branch.keyword} {_by_pass(condition, on_host)}  // {branch.condition}"
                condition += "\n" * self.guard.file.text.count("\n", *branch.head)
            yield (*branch.head, condition)

    def _fault_in_statements(self) -> Effect | None:
        form = "return {};" if self.guard.is_ternary else "{}"
        codes = (form.format(each.code_with_literals.strip()) for each in (self._hip, self._cuda))
        hips, cudas = map(effect_of_statements, codes)
        may_be_shortcut = re.search(r"\breturn\b|\belse\s*$", self._cuda.code)
        if hips is Effect.EMPTY and may_be_shortcut and (rest := self._rest_of_block()):
            hips = effect_of_statements(rest)
        if hips in (Effect.WORKS, cudas) or cudas is Effect.ABORTS:
            return None
        answers_question = cudas is Effect.DUMMY and "=" not in self._cuda.code
        return None if answers_question and hips is not Effect.ABORTS else hips

    def _fault_in_definitions(self) -> Effect | None:
        hips, cudas = effects_of_definitions(self._hip), effects_of_definitions(self._cuda)
        declared = cudas.keys() | {found.name for found in self._cuda.declarations}
        for name in sorted(declared & self.guard.reading.used_names):
            others = self._seen_by_hip(name)
            if not others:
                return Effect.DOES_NOT_COMPILE
            # Without CUDA's specialisation or overload, the general function serves.
            effects = [hips] if name in hips else map(effects_of_definitions, others)
            for effect in (each.get(name) for each in effects):
                if effect not in (None, Effect.WORKS) and cudas.get(name) is Effect.WORKS:
                    return effect
        is_twice = _HIP_HAS.search(self._hip.code) and not _HIP_HAS.search(self._cuda.code)
        return Effect.DOES_NOT_COMPILE if is_twice else None

    def _seen_by_hip(self, name: str) -> list[File]:
        """Each declaration of the name outside CUDA's branch."""
        path, (start, end) = self.guard.file.path, self._cuda_branch.body
        return [
            _excerpt(piece.file, (piece.start, piece.end), self._hip_macros)
            for piece in self.guard.reading.usage.named.get(name, ())
            if not (piece.path == path and start <= piece.start < end)
        ]

    def _rest_of_block(self) -> str:
        file, start = self.guard.file, self.guard.conditional.end
        length = closing("{" + file.code[start:], 0) - len("{}")
        rest = file.code_with_literals[start : start + length].strip()
        return "" if re.match(r"case\b|default\b", rest) else rest

    def _guarded_definitions(self, name: str) -> Iterator[str]:
        """Those of a function or macro that HIP does not see."""
        build = self.guard.reading.build
        for path in build.units[self.guard.reading.path].reaches:
            text = without_comments(build.files[path].text)
            if name in text:
                yield from re.findall(rf"define\s+{name}\b(?:.*\\\n)*.*", text)
                for head in re.finditer(rf"\w[\s*&]+{name}\s*\([^;{{]*\)\s*\{{", text):
                    yield text[head.start() : closing(text, head.end() - 1)]


def follow_cuda(edit: CudaGuards, work: WorkCopy) -> list[str]:
    notes: list[str] = []
    for _ in range(_MAX_NESTING):  # The branch that is now taken may hold more guards.
        splices: dict[str, list[Splice]] = defaultdict(list)
        unsettled = []
        for guard in find_guards(work.build):
            archs = (_HOST,) if guard.is_on_host else _ARCHS
            choices = (_Choice(guard, hip, arch) for hip in guard.reading.hip for arch in archs)
            faulty = [choice for choice in choices if choice.fault]
            if portable := next((choice for choice in faulty if choice.is_portable(edit.nvidia_only)), None):
                splices[guard.file.path] += portable.rewritten()
                notes.append(f"{guard.file.path}:{guard.line}: CUDA's branch is taken")
            else:
                unsettled += faulty[:1]
        if not splices:
            break
        for path, found in splices.items():
            work.tree.splice(path, found)
    for choice in unsettled:
        is_compiled = choice.guard.reading.path in work.build.sure_sources
        if is_compiled and choice.fault in _SILENT_FAULTS and not choice.can_be_missed(edit.hints):
            _report(choice.guard, _SILENT_FAULTS[choice.fault], work)
    return notes


def _report(guard: Guard, fault: str, work: WorkCopy) -> None:
    path, line = guard.file.path, guard.line
    message = f"{path}:{line} leaves ROCm with code that {fault}, and CUDA's branch needs an NVIDIA card."
    if not work.knows_rocm:
        raise PatchError(message, fix=_FIX)
    work.doubts.append(Finding("cuda-guard", "warning", message, _FIX, file=path, line=line))


def _excerpt(file: File, span: Span, macros: Macros) -> File:
    return File.alone(file.path, file.text[slice(*span)], copy.deepcopy(macros))


def _has_error(file: File) -> bool:
    return any(directive.name == "error" and reach is Reach.ALWAYS for directive, reach in file.directives)


def _settled(condition: str, macros: Macros, dependent: set[str]) -> str:
    """The condition's truth, or else the condition with values in place of the `dependent` macros."""
    if (truth := macros.holds(condition)) is not None:
        return str(int(truth))

    def value(found: re.Match[str]) -> str:
        name = found["tested"] or found["bare"] or found[0]
        if (is_defined := macros.is_defined(name)) is None:
            return found[0]
        return macros.expand(name) if is_defined and name == found[0] else str(int(is_defined))

    name = rf"\b(?:{'|'.join(sorted(dependent))})\b"
    return re.sub(rf"defined\s*(?:\(\s*(?P<tested>{name})\s*\)|(?P<bare>{name}))|{name}", value, condition)


def _by_pass(on_device: str, on_host: str) -> str:
    if on_device == on_host:
        return on_device
    plain = {("1", "0"): _IN_DEVICE_PASS, ("0", "1"): f"!{_IN_DEVICE_PASS}"}
    return plain.get((on_device, on_host), f"{_IN_DEVICE_PASS} ? ({on_device}) : ({on_host})")
