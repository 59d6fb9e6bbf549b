import json

import pytest

from npuc.errors import InputError
from npuc.files.settings import parse_yaml


def test_settings_that_json_wrote_keep_their_emoji():
    settings = {"\N{GRINNING FACE}": ["photos \N{GRINNING FACE}"]}
    assert parse_yaml(json.dumps(settings), "a.yaml") == settings


@pytest.mark.parametrize("text", [r'data: "\ud800"', r'"\udc00": 1'])
def test_half_a_character_is_refused(text):
    with pytest.raises(InputError, match=r"a\.yaml, line 1: .* half of a character"):
        parse_yaml(text, "a.yaml")
