"""A program's own prefix for variables, and its positional arguments."""

import pytest

from support.commands import Commands

BRANDED = "tests/e2e/programs/branded"


@pytest.fixture
def branded(environment):
    return Commands(BRANDED, environment)


def complaint(outcome):
    assert outcome.status == 2
    return outcome.err.splitlines()[0].removeprefix("branded: ")


def test_only_its_own_variables_count_and_its_companion_gets_none(serve, branded, environment):
    variables = {"ACME_WORKERS": "1", "ACME_FOLDER": "mine", "ACME_UNRELATED": "x"}
    variables |= {"FYKE_COPIES": "7", "FYKE_WOKERS": "2", "OTHER": "passed on"}
    server = serve(BRANDED, env=variables)
    assert "folder mine, 0 copies" in server.log
    assert len(server.workers) == 1

    server.wait_for_log("all shown")
    assert "OTHER=passed on" in server.log
    assert "ACME_" not in server.log and "FYKE_" not in server.log

    environment["ACME_LISTEN"] = "unix:nowhere"
    assert branded("status").status == 1
    environment["ACME_LISTEN"] = server.address
    assert branded("status").status == 0


def test_help_and_errors_have_the_prefix(branded, environment):
    text = branded("--help").out
    assert "ACME_DRAIN_TIMEOUT" in text and "FYKE_" not in text
    environment["ACME_WOKERS"] = "2"
    expected = "unknown variable ACME_WOKERS; the nearest is ACME_WORKERS"
    assert complaint(branded("check", "--listen", 0)) == expected


@pytest.mark.parametrize("prefix", ["", "_", "acme_", "ACME", "AC-ME_"])
def test_a_malformed_prefix_is_refused(branded, environment, prefix):
    environment["TEST_PREFIX"] = prefix
    expected = f"the program's variable_prefix is '{prefix}', not capitals that end with _"
    assert complaint(branded("check", "--listen", 0)) == expected


def test_arguments_fill_the_rows_in_order_and_outlast_a_reload(serve):
    words = ["www", "--workers", 1, 3, "--access-log", "a", "--listen", "127.0.0.1:0", "--", "-b"]
    server = serve(BRANDED, *words, listen=None, env={"ACME_FOLDER": "loses"})
    assert server.reload() == "finished"
    assert server.log.count("folder www, 3 copies, 2 files, the last -b\n") == 2


def test_they_are_checked_as_flags_are(branded):
    assert branded("check", "www", 3, "--listen", 0).status == 0
    error = complaint(branded("www", "many"))
    assert error.startswith("copies: expected ") and error.endswith(", not 'many'")


def test_a_command_takes_them_after_its_operand(branded):
    assert branded("copy", "a").out == "a to .\n"
    assert branded("copy", "a", "there").out == "a to there\n"
    assert complaint(branded("copy", "a", "there", "more")) == "unexpected argument 'more'"


def test_the_usage_line_shows_them(branded):
    assert branded("--help").out.startswith("Usage: branded [OPTION]... [DIR] [copies] [FILE]...\n")
    assert "Usage: branded copy FILE [OPTION]... [DIR]\n\nCopy.\n" in branded("copy", "--help").out
