"""Models of what `torch::class_` calls. Its inline code checks schemas and types, so those must exist."""

import re

from rocbuild.binary.emulation.machine import Cpu, EmulationError, Model, ignore
from rocbuild.binary.emulation.schemas import write_arguments, write_schema
from rocbuild.binary.emulation.strings import StringAbi

MAX_ARGUMENTS = 256
_VIRTUAL_METHODS = 32


class Classes:
    def __init__(self, abi: StringAbi) -> None:
        self._abi = abi
        self.names: list[str] = []
        self._type = 0
        self._methods: dict[bytes, int] = {}
        self._last_method = b""
        self._last_counts = (0, 0)

    def model(self, name: str) -> Model | None:
        if name.startswith("_ZN3c109ClassType11addPropertyE"):
            return ignore
        models: dict[str, Model] = {
            "_ZN5torch6detail10class_baseC": self._construct,
            "_ZN3c106detail12infer_schema20make_function_schemaEO": self._infer,
            r"_ZN5torch6detail10class_base\d+withNewArguments": self._with_defaults,
            r"_ZN3c109ClassType\d+add(Static)?MethodE": self._add_method,
            "_ZNK3c109ClassType9getMethodE": self._get_method,
            "_ZN5torch25registerCustomClassMethodE": self._take_ownership,
            "_ZN3c106ivalue14ConstantString6createE": self._constant,
        }
        return next((method for pattern, method in models.items() if re.match(pattern, name)), None)

    def _any_type(self, machine: Cpu) -> int:
        """A `c10::Type` that answers yes to everything: it equals, and is a subtype of, every type."""
        if not self._type:
            table, self._type = machine.allocate(8 * _VIRTUAL_METHODS), machine.allocate(512)
            machine.write_words(table, *[machine.function(lambda _: True)] * _VIRTUAL_METHODS)
            machine.write_words(self._type, table)
        return self._type

    def _construct(self, machine: Cpu) -> None:
        this, namespace, name = machine.arguments(3)
        self.names.append(f"{self._abi.text(machine, namespace)}::{self._abi.text(machine, name)}")
        self._abi.write(
            machine, this, b"__torch__.torch.classes." + self.names[-1].replace("::", ".").encode()
        )
        machine.write_words(this + self._abi.size, self._any_type(machine), 0)

    def _infer(self, machine: Cpu) -> int:
        self._last_method = self._abi.read(machine, machine.argument(1))
        self._last_counts = (machine.argument(4), machine.stack_argument(1))
        if max(self._last_counts) > MAX_ARGUMENTS:
            raise EmulationError(f"declares a method with more than {MAX_ARGUMENTS} arguments")
        return self._with_defaults(machine)

    def _with_defaults(self, machine: Cpu) -> int:
        result = machine.argument(0)
        write_schema(machine, self._abi, result, self._last_method)
        write_arguments(machine, self._abi, result, self._last_counts, self._any_type(machine))
        return result

    def _add_method(self, machine: Cpu) -> None:
        self._methods[self._last_method] = machine.argument(1)

    def _get_method(self, machine: Cpu) -> int:
        return self._methods.get(self._abi.read(machine, machine.argument(1)), 0)

    def _take_ownership(self, machine: Cpu) -> None:
        machine.write_words(machine.argument(0), 0)

    def _constant(self, machine: Cpu) -> int:
        """A string default: an object with so many references that it is never destroyed."""
        value = machine.allocate(64)
        machine.write_words(value + 8, 1 << 16 | 1 << 48, 1 << 16)
        machine.write_words(machine.argument(0), value)
        return machine.argument(0)
