"""Models of the functions through which a library registers ops with torch and kernels with HIP."""

import re
from functools import partial

from rocbuild.binary.emulation.classes import Classes
from rocbuild.binary.emulation.machine import Cpu, EmulationError, Model, first_argument, ignore
from rocbuild.binary.emulation.schemas import schema_size, write_schema
from rocbuild.binary.emulation.strings import StringAbi

Key = int | str | None
"""A dispatch key: torch's number for it, its name, or None for a kernel that serves every key."""

_REGISTERS = re.compile(
    r"_ZNR?5torch7Library|_ZN3c1017RegisterOperators|_ZN5torch6detail10class_base|_ZN3c1010Dispatcher\d+register"
    r"|_ZN5torch3jit16registerOperator|_ZN5torch3jit\d+parseSchema|(aoti_)?torch_library_|__hipRegister"
)
_NO_BEARING = re.compile(
    r"_ZN5torch11CppFunctionD[12]Ev|aoti_torch_delete_library_object|torch_library_set_python_module"
    r"|__hipRegister(Var|ManagedVar|Surface|Texture)|__cudaRegister\w+|__cudaInitModule"
    r"|_ZN3c1017RegisterOperatorsD[12]Ev"
)
# sizeof(RegisterOperators::Options::KernelRegistrationConfig), which has changed between versions.
_KERNEL_CONFIG_SIZES = (64, 72, 88)


def can_register(symbol: str) -> bool:
    return _REGISTERS.match(symbol) is not None


class Registry:
    def __init__(self, abi: StringAbi) -> None:
        self.abi = abi
        self.schemas: list[tuple[str, str]] = []
        """Each definition: the namespace of its `Library`, and its schema or bare name."""
        self.implementations: list[tuple[str, str, Key]] = []
        """Each kernel: the namespace of its `Library`, the op's name or schema, and the key."""
        self.kernels: set[str] = set()
        self.classes = Classes(abi)
        self._stable_libraries: dict[int, tuple[str, Key]] = {}

    def model(self, name: str) -> Model | None:
        if _NO_BEARING.fullmatch(name):
            return ignore
        by_prefix: dict[str, Model] = {
            "_ZN5torch7LibraryC": self._construct,
            "_ZN5torch3jit11parseSchemaE": self._parse,
            "_ZN5torch3jit17parseSchemaOrNameE": self._parse_either,
            "_ZNR5torch7Library4_defEON3c1014FunctionSchemaE": self._define,
            "_ZNR5torch7Library4_defEO": self._define_with_kernel,
            "_ZNR5torch7Library5_implE": self._implement,
            "_ZNR5torch7Library9_fallbackE": first_argument,
            "_ZN3c1017RegisterOperators25checkSchemaAndRegisterOp_E": self._register_legacy,
            "_ZN3c106detail12infer_schema20make_function_schemaENS_8ArrayRef": self._infer,
            "aoti_torch_library_init_impl": partial(self._open_stable, True),
            "aoti_torch_library_init_": partial(self._open_stable, False),
            "aoti_torch_library_def": self._define_stable,
            "torch_library_def": self._define_stable,
            "aoti_torch_library_impl": self._implement_stable,
            "torch_library_impl": self._implement_stable,
            "__hipRegisterFatBinary": lambda machine: machine.allocate(8),
            "__hipRegisterFunction": lambda machine: self.kernels.add(_text(machine, machine.argument(3))),
        }
        found = next((method for prefix, method in by_prefix.items() if name.startswith(prefix)), None)
        return found or self.classes.model(name)

    def _construct(self, machine: Cpu) -> None:
        """Fill in a real `torch::Library`, since inline code may move or destroy it."""
        this, kind, namespace, key = machine.arguments(4)
        machine.write(this, bytes(self.abi.size + 88))
        machine.write_words(this, kind & 0xFF)
        self.abi.write(machine, this + 8, self.abi.read(machine, namespace))
        machine.write_words(this + 8 + self.abi.size, True, key & 0xFFFFFF)

    def _library(self, machine: Cpu, this: int) -> tuple[str, Key]:
        return self.abi.text(machine, this + 8), _optional_key(machine, this + 16 + self.abi.size)

    def _parse(self, machine: Cpu) -> int:
        """The whole text travels in the schema's name, so it survives any copy or move."""
        result, text = machine.arguments(2)
        write_schema(machine, self.abi, result, self.abi.read(machine, text))
        return result

    def _parse_either(self, machine: Cpu) -> int:
        result = self._parse(machine)
        machine.write(result + schema_size(self.abi), b"\1")  # The variant's index.
        return result

    def _infer(self, machine: Cpu) -> int:
        write_schema(machine, self.abi, machine.argument(0), b"")
        return machine.argument(0)

    def _define(self, machine: Cpu) -> int:
        this, schema = machine.arguments(2)
        self.schemas.append((self._library(machine, this)[0], self.abi.text(machine, schema)))
        return this

    def _define_with_kernel(self, machine: Cpu) -> int:
        this = self._define(machine)
        self._add_kernel(machine, self.schemas[-1][1])
        return this

    def _implement(self, machine: Cpu) -> int:
        self._add_kernel(machine, _text(machine, machine.argument(1)))
        return machine.argument(0)

    def _add_kernel(self, machine: Cpu, op: str) -> None:
        namespace, default = self._library(machine, machine.argument(0))
        self.implementations.append((namespace, op, _optional_key(machine, machine.argument(2)) or default))

    def _register_legacy(self, machine: Cpu) -> None:
        options = machine.argument(1)
        schema = self.abi.text(machine, options)
        vector = options + schema_size(self.abi) + 16
        start, end = machine.word(vector), machine.word(vector + 8)
        step = next((size for size in _KERNEL_CONFIG_SIZES if (end - start) % size == 0), 0)
        if not step or not 0 <= end - start <= 64 * step:
            raise EmulationError("uses a layout of RegisterOperators that is not known here")
        self.schemas.append(("", schema))
        self.implementations += [("", schema, _optional_key(machine, at)) for at in range(start, end, step)]

    def _open_stable(self, keyed: bool, machine: Cpu) -> None:
        handle = machine.allocate(8)
        key = _text(machine, machine.argument(1)) if keyed else None
        self._stable_libraries[handle] = (_text(machine, machine.argument(0)), key)
        machine.write_words(machine.argument(4 if keyed else 3), handle)

    def _stable_library(self, machine: Cpu) -> tuple[str, Key]:
        if machine.argument(0) not in self._stable_libraries:
            raise EmulationError("registers an op with a library that it never opened")
        return self._stable_libraries[machine.argument(0)]

    def _define_stable(self, machine: Cpu) -> None:
        self.schemas.append((self._stable_library(machine)[0], _text(machine, machine.argument(1))))

    def _implement_stable(self, machine: Cpu) -> None:
        namespace, key = self._stable_library(machine)
        self.implementations.append((namespace, _text(machine, machine.argument(1)), key))


def _text(machine: Cpu, address: int) -> str:
    return machine.c_string(address).decode(errors="replace")


def _optional_key(machine: Cpu, address: int) -> int | None:
    data = machine.read(address, 3)
    return int.from_bytes(data[:2], "little") or None if data[2] else None
