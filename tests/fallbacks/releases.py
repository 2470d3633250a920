"""The op schemas of real engine releases, read from their sources on the package index."""

import re
from fnmatch import fnmatch
from functools import cache

from rocbuild.catalog.profiles import load_profile
from rocbuild.source import fetch_source
from tests.downloads import STORE

RELEASES = ["aphrodite 0.10.0", "vllm 0.6.3.post1", "vllm 0.7.3", "vllm 0.16.0", "vllm 0.35.0"]


@cache
def schemas_of(release, files="**/csrc/torch_bindings.cpp"):
    """Each op's bare name, with its schema."""
    profile, version = release.split()
    source = fetch_source(load_profile(profile).source, version=version, source=None, ref=None, store=STORE)
    bindings = (file for file in source.files() if fnmatch(f"/{file}", files) and "/cpu/" not in file)
    code = re.sub("//.*", "", "".join((source.root / file).read_text() for file in bindings))
    literals = re.findall(r'\.def\(\s*((?:"[^"]*"\s*)+)', code)
    schemas = ("".join(re.findall('"([^"]*)"', literal)) for literal in literals)
    return {schema.partition("(")[0]: schema for schema in schemas}
