from turnlog.settings import SettingArguments, Settings


def test_every_setting_is_typed_where_it_is_passed():
    assert SettingArguments.__annotations__.keys() == Settings.model_fields.keys() - {"dsn", "model"}
