import pytest

from whobroke.model.errors import InputError
from whobroke.model.settings import load_settings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[moniter]", "unknown setting 'moniter'\n  Did you mean 'monitor'"),
        ("[prices.x]\ninput = 1\noutptu = 2", "unknown setting 'prices.x.outptu'\n  Did you mean 'output'"),
        ("[monitor]\nfalse_alarms_per_month = 0", "monitor.false_alarms_per_month"),
        ("[thresholds.agent]\nmethod = 'sigma'", "method 'sigma' needs 'k'"),
        ("[thresholds.agent]\nk = 3", "'k' needs method = 'sigma'"),
        ("[facts.order]\npattern = '('", "is not a regular expression"),
        ("version = 2\n[future]", "has format version 2"),
        ("a = ", "line 1|end of document"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(tmp_path, text, message):
    (path := tmp_path / "whobroke.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_settings(path)
