"""Which architectures a release has, and which release first has one."""

import bisect
import re
from dataclasses import dataclass
from functools import lru_cache

from packaging.version import Version

from rocbuild.checkpoint.config import Config
from rocbuild.engines.vllm.deployment import Deployment
from rocbuild.engines.vllm.source import EngineSource, in_archives, package_of
from rocbuild.errors import UnavailableError
from rocbuild.index import Index, IndexFile
from rocbuild.interpreter.walker import Walker
from rocbuild.store import Store

# The engines make these from the generating model of the same stem.
_POOLING = re.compile(r"(?:For(?:Sequence|Token)Classification|ForTextEncoding|ForRewardModeling|Model)$")


@dataclass(frozen=True)
class ModelRegistry:
    models: dict[str, tuple[str, str]]
    """Each architecture's module and class."""
    removed: dict[str, str]
    """The last release that had each architecture that is gone."""

    @property
    def has_fallback(self) -> bool:
        """Whether the engine can try the model's code in transformers."""
        return any(name.startswith("Transformers") for name in self.models)

    def find(self, config: Config) -> str | None:
        names = [*config.architectures, *(_POOLING.sub("ForCausalLM", name) for name in config.architectures)]
        if not names:
            # transformers derives the architecture from the type, which is usually its stem.
            stem = re.escape(config.model_type.removesuffix("_text").replace("_", ""))
            pattern = re.compile(f"(?i){stem}(ForCausalLM|LMHeadModel|ForConditionalGeneration)")
            names = [name for name in self.models if pattern.fullmatch(name.replace("_", ""))]
        return next((name for name in names if name in self.models), None)

    def never_had(self, config: Config) -> bool:
        names = set(config.architectures)
        return bool(self.models and names) and not self.find(config) and names.isdisjoint(self.removed)


@lru_cache(maxsize=8)
def read_registry(source: EngineSource | None) -> ModelRegistry:
    if source is None:
        return ModelRegistry({}, {})
    walker = Walker(source.name, source)
    name = source.registry or ""

    def table(*names: str) -> dict[str, object]:
        try:
            values = (walker.find(walker.module(name), each) for each in names)
            return next((value for value in values if isinstance(value, dict)), {})
        except Exception:  # a source that cannot be followed settles nothing
            return {}

    models = {}
    for architecture, entry in table(f"_{source.name.upper()}_MODELS", "_MODELS").items():
        match architecture, entry:
            case str(), (str(module), str(class_name)):
                if not module.startswith(f"{source.name}."):
                    module = f"{name.removesuffix('.registry')}.{module}"
                models[architecture] = module, class_name
    return ModelRegistry(
        models, {key: str(last) for key, last in table("_PREVIOUSLY_SUPPORTED_MODELS").items()}
    )


def later_releases(target: Deployment, store: Store) -> list[IndexFile]:
    """A wheel of each, oldest first."""
    files = Index(store).files(target.profile.source.package)
    final = (file for file in files if file.is_wheel and not (file.yanked or file.version.is_prerelease))
    return list({file.version: file for file in final if file.version > Version(target.version)}.values())


def first_release_with(config: Config, target: Deployment, store: Store) -> str | None:
    """Found by bisection, reading only the registry's file out of each wheel. Empty when none has it."""
    index = Index(store)

    def has_it(file: IndexFile) -> bool:
        with index.open_wheel(file) as wheel:
            registry = read_registry(in_archives(package_of(target.profile), wheel))
        return bool(registry.models) and not registry.never_had(config)

    if store.offline or not target.profile.source.package:
        return None
    try:
        later = later_releases(target, store)
        if not later or not has_it(later[-1]):
            return ""
        return later[bisect.bisect_left(later, True, hi=len(later) - 1, key=has_it)].version.public
    except UnavailableError:
        return None
