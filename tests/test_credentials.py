import pytest

from envfix.model.text import without_credentials


@pytest.mark.parametrize("user", ["me@corp.example:TOKEN", "me:TOK@EN", "TOKEN"])
def test_credentials_end_at_the_last_at_sign(user):
    assert without_credentials(f"https://{user}@127.0.0.1/a@v1") == "https://127.0.0.1/a@v1"


def test_ssh_keeps_its_user_but_no_password():
    assert without_credentials("git+ssh://git@127.0.0.1/a@v1") == "git+ssh://git@127.0.0.1/a@v1"
    assert without_credentials("git+ssh://git:TOKEN@127.0.0.1/a@v1") == "git+ssh://127.0.0.1/a@v1"
