import re
from pathlib import Path

import pytest
from pydantic import ValidationError

from gpserve.settings import Settings


def test_the_manual_lists_every_setting_with_its_default():
    manual = (Path(__file__).parents[1] / "docs" / "operations.md").read_text()
    listed = dict(re.findall(r"^\| `GPSERVE_(\w+)` \| (\S*) ?\|", manual, re.MULTILINE))
    assert listed == {
        name.upper(): "" if field.default in (None, (), "") else str(field.default).lower()
        for name, field in Settings.model_fields.items()
    }


def test_settings_are_parsed_from_the_environment(monkeypatch):
    monkeypatch.setenv("GPSERVE_CACHE_BYTES", "2GiB")
    monkeypatch.setenv("GPSERVE_ALLOWED_HOSTS", "a.example, b.example")
    monkeypatch.setenv("GPSERVE_LOG_LEVEL", "DEBUG")
    monkeypatch.setenv("GPSERVE_API_KEY", "")
    settings = Settings(predict_key="secret")
    assert (settings.cache_bytes, settings.log_level, settings.api_key) == (2**31, "debug", None)
    assert settings.allowed_hosts == ("a.example", "b.example")
    assert "secret" not in repr(settings)


def test_an_invalid_setting_is_rejected():
    with pytest.raises(ValidationError, match="workers"):
        Settings(workers=0)


@pytest.mark.parametrize(("value", "expected"), [("/", ""), ("gp", "/gp"), ("//a/b.c/", "/a/b.c")])
def test_the_root_path_is_normalised(value, expected):
    assert Settings(root_path=value).root_path == expected


@pytest.mark.parametrize("value", ["https://example.com/gp", "/a/../b", "/a b", "/a\r\nb", "/a?b"])
def test_a_root_path_must_be_a_plain_path(value):
    with pytest.raises(ValidationError, match="a path such as /tools/gp"):
        Settings(root_path=value)
