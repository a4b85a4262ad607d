"""Running a server without privileges, when the tests have them."""

import os
import pwd
from typing import Any

IS_ROOT = os.geteuid() == 0
ACCOUNTS = ["self", "nobody"] if IS_ROOT else ["self"]


def run_as(account: str) -> dict[str, Any]:
    """Options for subprocess.Popen. The account must be able to reach the program."""
    if account == "self":
        return {}
    entry = pwd.getpwnam(account)
    return {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": []}
