import pytest

from lreid_jax.cli.flags import take_flags
from lreid_jax.runtime.errors import LreidError
from lreid_jax.settings import loading as settings


@pytest.mark.parametrize("name", ["tiny", "demo", "small", "default"])
def test_the_practical_configs_use_steady(name):
    assert settings.load_config(name).method == "steady"


@pytest.mark.parametrize(
    "arguments",
    [
        ["--config.domains=a, b"],
        ["--config.domains", "('a','b')"],
        ["--config.domains=a", "--config.domains=b"],
    ],
)
def test_every_way_to_type_a_list_gives_the_list(arguments):
    overrides, rest = take_flags([*arguments, "--json"])
    assert (settings.load_config("tiny", overrides).domains, rest) == (("a", "b"), ["--json"])


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("sead", "1", "did you mean 'seed'"),
        ("seed", "1.5", "whole number"),
        ("method", "best", "choose from: steady, adalreid"),
        ("steady.rate", "-1", "at least 0"),
        ("steady.rate", "nan", "at least 0"),
        ("pad", "1000000000000", "at most 512"),  # C50
        ("min_steps", "9" * 400, "at most 1,000,000"),
        ("backbone", "", "backbone is empty"),
        ("steady.lora.targets", "", "targets is empty"),
        ("camera_rule", "maybe", "true or false"),
        ("batch_size", "30", "multiple of instances"),
        ("adalreid.lora.targets", "q,w", "targets 'w'"),
        ("adalreid.selector.schedule", "drops", "choose from: cosine, exponential"),
    ],
)
def test_a_wrong_setting_is_named(key, value, cause):
    with pytest.raises(LreidError, match=cause):
        settings.load_config("tiny", {key: value})


def test_a_config_file_is_checked_like_flags(tmp_path):
    path = tmp_path / "mine.py"
    source = (
        "from lreid_jax.configs import tiny\ndef get_config():\n    c = tiny.get_config()\n    "
        "c.{} = 7\n    return c\n"
    )
    path.write_text(source.format("seed"))
    assert (settings.load_config(path).seed, settings.load_config(path).backbone) == (7, "random")
    path.write_text(source.format("sead"))
    with pytest.raises(LreidError, match="unknown setting 'sead'"):
        settings.load_config(path)
    path.write_text("")
    with pytest.raises(LreidError, match="must define get_config"):
        settings.load_config(path)
