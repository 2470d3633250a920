"""Print each bundled engine's newest release that has a source archive, as a GitHub Actions matrix."""

import json

from rocbuild.base.progress import SILENT
from rocbuild.base.resources import profile_names
from rocbuild.catalog.profiles import load_profile
from rocbuild.source.release import fetch_release
from rocbuild.store import Store


def newest_releases(store: Store) -> list[dict[str, str]]:
    """Asked of the index, since a profile's default is a release that is known to work."""
    sources = {name: load_profile(name).source for name in profile_names()}
    return [
        {"engine": name, "version": fetch_release(source, None, store, SILENT).version}
        for name, source in sources.items()
        if source.package
    ]


if __name__ == "__main__":
    print(json.dumps(newest_releases(Store.default())))
