import codecs
import os

import pytest

from rocbuild.errors import InputError
from rocbuild.store.settings import DEFAULT_INDEX, NetworkSettings, load_settings
from rocbuild.store.urls import shown
from tests.store.support import write_tree

CONFIG = """\
[global]
# The office mirror, café floor
index_url = http://a.test/simple?x=%41  # checked
Extra-Index-URL =
    http://b.test/simple
    http://c.test/simple
default-timeout = "7"
[install]
trusted-host = a.test b.test
"""


def from_variables(**variables):
    return load_settings({"PIP_CONFIG_FILE": os.devnull, **variables})


@pytest.mark.parametrize(
    "data",
    [
        CONFIG.encode(),
        codecs.BOM_UTF8 + CONFIG.replace("\n", "\r\n").encode(),
        CONFIG.encode("utf-16"),
        CONFIG.encode("cp1252"),
    ],
    ids=["plain", "bom-crlf", "utf-16", "cp1252"],
)
def test_a_config_file_is_read_as_people_save_it(tmp_path, data):
    write_tree(tmp_path, {"pip.conf": data})
    settings = load_settings({"PIP_CONFIG_FILE": str(tmp_path / "pip.conf")})
    assert settings.indexes == ("http://a.test/simple?x=%41", "http://b.test/simple", "http://c.test/simple")
    assert (settings.trusted_hosts, settings.timeout) == (("a.test", "b.test"), 7)


def test_each_place_overrides_the_one_before(tmp_path):
    environ = {"HOME": str(tmp_path), "XDG_CONFIG_DIRS": str(tmp_path / "xdg")}
    for name in ("xdg/pip/pip.conf", ".pip/pip.conf", ".config/pip/pip.conf"):
        write_tree(tmp_path, {name: f"[install]\nindex-url = {name}"})
        assert load_settings(environ).indexes[0] == name
    for name in ("UV_INDEX_URL", "UV_DEFAULT_INDEX", "PIP_INDEX_URL"):
        environ[name] = name
        assert load_settings(environ).indexes[0] == name


def test_variables():
    assert from_variables() == NetworkSettings(indexes=(DEFAULT_INDEX,))
    assert from_variables(PIP_NO_INDEX="1", PIP_FIND_LINKS="/a /b") == NetworkSettings((), ("/a", "/b"))
    named = from_variables(UV_DEFAULT_INDEX="work=http://a.test/?k=v", UV_INDEX="http://b.test/?k=v")
    assert named.indexes == ("http://a.test/?k=v", "http://b.test/?k=v")
    with pytest.raises(InputError, match="`timeout` setting must be a number"):
        from_variables(PIP_TIMEOUT="soon")


def test_a_broken_file_is_named_without_its_secrets(tmp_path):
    write_tree(tmp_path, {"pip.conf": "index-url = http://me:s3cret@a.test"})
    with pytest.raises(InputError, match=r"pip\.conf is not valid") as caught:
        load_settings({"PIP_CONFIG_FILE": str(tmp_path / "pip.conf")})
    assert "s3cret" not in caught.value.message


@pytest.mark.parametrize("login", ["", "token@", "me:pw@", "me:p@w@", "me:p/w@", "me:p#w@", "me:p?w@"])
def test_a_url_is_shown_without_secrets(login):
    assert shown(f"https://{login}a.test:8/x?sig=1#y") == "https://a.test:8/x"
