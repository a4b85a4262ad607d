"""What the end-to-end tests share. The fixtures that start things are in conftest.py."""

from .http import HttpConnection, Response, format_request
from .network import connect, free_port
from .paths import BUILD, ROOT
from .processes import children, is_running
from .redis import RedisClient, RedisError, RedisServer
from .server import Server
from .waiting import DEADLINE, wait_until

__all__ = [
    "BUILD",
    "DEADLINE",
    "HttpConnection",
    "ROOT",
    "RedisClient",
    "RedisError",
    "RedisServer",
    "Response",
    "Server",
    "children",
    "connect",
    "format_request",
    "free_port",
    "is_running",
    "wait_until",
]
