"""Secrets reach the script, and no file of the store."""

from pathlib import Path

import pytest

from tests.support import script
from tfruns_py import FlagError, log_properties, rerun, start_run, train
from tfruns_py.common import mask

SECRETS = "openai_key wandb_token HFToken passphrase credentials secret.value model.token db_pass"
SECRETS += " AWS_SECRET_ACCESS_KEY apiKey wandb.key slack-bot-token"
OTHERS = "max_tokens pad_token sort_key eos_token tokenizer keys secret_size second_pass token.dim"
RANDOM = "Ab1" * 12


def files_with(text):
    files = (file for file in Path("tfruns").rglob("*") if file.is_file())
    return [file.name for file in files if text.encode() in file.read_bytes()]


def test_a_secret_is_known_by_its_name_in_flags_and_properties():
    with start_run(dict.fromkeys([*SECRETS.split(), *OTHERS.split()], "x")) as run:
        log_properties(api_key="hunter2", mystery_key=RANDOM, text_key="caption")
    assert [name for name, value in run.flags.items() if value == "***"] == SECRETS.split()
    assert run.properties == {"api_key": "***", "mystery_key": "***", "text_key": "caption"}
    assert files_with("hunter2") == []


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://u:{}@host/d",
        '{{"api_key": "{}", "n": 1}}',
        "{{'db': {{'password': '{}'}}}}",
        "{{token: {}, n: 1}}",
        "model.token={}",
        "a=1,hf_token={},b=2",
        "https://host/x?n=1&access_token={}&m=2",
        "host=db password={} port=1",
        "Authorization: Bearer {}",
        "opts=wandb_key={}",
    ],
)
def test_only_the_secret_part_of_a_text_is_masked(text):
    assert mask({"value": [text.format("p@w")]}) == {"value": [text.format("***")]}


@pytest.mark.parametrize(
    "text",
    ["http://host:80/a@b", "sort_key=name", '{"pad_token": "<p>"}', "sk-learn", "token=None"],
)
def test_other_text_stays_as_it_is(text):
    assert mask({"value": text}) == {"value": text}


def test_a_key_with_its_makers_prefix_is_masked_under_any_name():
    assert mask({"auth": f"hf_{RANDOM}"}) == {"auth": "hf_***"}


PARSER = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("-k", "--api-key")
    parser.add_argument("--password"), parser.add_argument("--db"), parser.add_argument("-n")
    args = parser.parse_args()
"""


@pytest.mark.parametrize(
    ("words", "flag", "whole"),
    [
        ("-k {}", "api_key", "{}"),
        ("-k{}", "api_key", "{}"),
        ("--api={}", "api_key", "{}"),
        ("--pas {}", "password", "{}"),
        ("--db postgresql://u:{}@host/d", "db", "postgresql://u:{}@host/d"),
    ],
)
def test_a_command_is_masked_however_the_option_is_spelled_and_can_be_rerun(words, flag, whole):
    script(PARSER, "options.py")
    script(f"from options import args\nprint(args.{flag}[::-1])")
    run = train("train.py", args=[*words.format("hunter2").split(), "-n", "1"])
    assert run.command[2:] == [*words.format("***").split(), "-n", "1"]
    assert (run.flags[flag], "2retnuh" in run.output) == (whole.format("***"), True)
    with pytest.raises(FlagError, match=f"had the secret '{flag}'"):
        rerun(run)
    assert "3retnuh" in rerun(run, {flag: whole.format("hunter3")}).output
    assert files_with("hunter") == []


@pytest.mark.parametrize("ending", ["raise ValueError(f'bad {%s}!')", "exit(f'bad {%s}!')"])
@pytest.mark.parametrize("secret", ["args.api_key", 'os.environ["HF_TOKEN"]'])
def test_a_known_secret_is_masked_in_an_error(ending, secret, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2-inherited")
    source = f"{PARSER}\n    import os\n    {ending % secret}"
    run = train(script(source), {"api_key": "hunter2"}, check=False)
    assert run["error_message"].endswith("bad ***!")
    assert files_with("hunter") == []
