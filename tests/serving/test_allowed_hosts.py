import socket

import pytest

from lit_seq import UserError
from lit_seq.serving.allowed_hosts import AllowedHosts

LOCAL, OPEN = AllowedHosts("127.0.0.1", []), AllowedHosts("0.0.0.0", [])
PROXIED = AllowedHosts("127.0.0.1", ["https://Translate.Example.org/"])


@pytest.mark.parametrize(
    ("server", "host", "origin", "answers"),
    [
        (LOCAL, "127.0.0.1:5000", None, True),
        (LOCAL, "LocalHost:8000", "http://localhost:8000", True),
        (LOCAL, "[::1]:5000", "http://[::1]:5000", True),
        (LOCAL, None, None, True),
        (LOCAL, "other.example", None, False),
        (LOCAL, "other.example:5000", "http://other.example:5000", False),
        (LOCAL, "localhost.other.example", None, False),
        (LOCAL, "192.0.2.7", None, False),
        (LOCAL, "[", None, False),
        (LOCAL, "127.0.0.1:5000", "https://other.example", False),
        (LOCAL, "127.0.0.1:5000", "http://127.0.0.1:3000", False),
        (LOCAL, "127.0.0.1:5000", "null", False),
        (OPEN, "192.0.2.7:5000", "http://192.0.2.7:5000", True),
        (OPEN, f"{socket.gethostname()}:5000", None, True),
        (OPEN, "other.example:5000", None, False),
        (OPEN, "192.0.2.7:5000", "http://192.0.2.8:5000", False),
        (PROXIED, "translate.example.org", "https://translate.example.org", True),
        (PROXIED, "127.0.0.1:5000", "https://translate.example.org", True),
        (PROXIED, "translate.example.org", "https://other.example", False),
    ],
)
def test_only_the_servers_own_names_and_pages_are_answered(server, host, origin, answers):
    assert (server.refusal(host, origin) is None) == answers


@pytest.mark.parametrize("allowed", [[""], ["*"], "example.org"])
def test_what_is_no_list_of_names_is_refused(allowed):
    with pytest.raises(UserError, match=r"allow.host"):
        AllowedHosts("127.0.0.1", allowed)
