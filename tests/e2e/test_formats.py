"""What one version of the program leaves to the next cannot change by accident."""

import hashlib
import re

import pytest
from support import ROOT

# For each version number: the file that has it, and the types that it stands for.
FORMATS = {
    "FK__RELOAD_STATE_VERSION": (
        "master/process/reload_state.h",
        {
            "master/process/reload_state.h": [
                "fk__record_kind",
                "fk__record_fds",
                "fk__start_mode",
            ],
            "master/process/reload_state.c": ["record_header"],
            "master/endpoints.h": ["fk__binding"],
            "master/reload.h": ["fk__persistent_state"],
            "master/control_server.c": ["control_request"],
            "master/workers/dispatch.c": ["saved_handoff"],
            "master/workers/placement.c": ["saved_shards"],
            "master/workers/udp_sockets.c": ["udp_socket"],
            "master/companion.h": ["fk__output_line"],
            "master/companion.c": ["saved_companion"],
            "master/workers/worker_process.c": ["saved_worker"],
            "master/workers/worker_process.h": ["fk__process_state"],
            "lib/include/fyke/address.h": ["fk_address"],
        },
    ),
    "FK__IPC_VERSION": (
        "lib/ipc/control.h",
        {
            "lib/ipc/control.h": ["fk__control_type"],
            "lib/ipc/control.c": ["packet"],
            "lib/ipc/handoff.c": ["packet"],
            "lib/ipc/peer_table.h": ["fk__peer_table_header"],
            "lib/ipc/peer_table.c": ["page"],
        },
    ),
    "FK__SHARD_FORMAT": (
        "shm/shard_table.h",
        {
            "shm/shard_table.h": ["fk__shard_table", "fk__shard_role"],
            "shm/shared_header.h": ["fk__direct_ring", "fk__shards_state"],
            "lib/shard/mailbox.h": ["fk__mail_kind", "fk__mail"],
            "lib/shard/mailbox.c": ["mail_header"],
            "lib/shard/shards.h": ["fk__shard_versions"],
        },
    ),
    "HTTP_STATE_VERSION": (
        "lib/http/server.c",
        {"lib/http/connection.h": ["http_read_state"], "lib/http/parser.h": ["http_body_state"]},
    ),
    "HTTP2_STATE_VERSION": (
        "lib/http2/connection.h",
        {
            "lib/http2/connection.h": [
                "http2_input",
                "http2_shutdown",
                "http2_read_state",
                "http2_write_state",
            ],
            "lib/http/parser.h": ["http_body_state"],
            "lib/http2/output.c": ["part_kind"],
        },
    ),
    "FK__METRICS_SEGMENT_NAME": (
        "shm/metrics_segment.h",
        {
            "shm/metrics_segment.h": ["fk__report", "fk__counters", "fk__metrics_segment"],
            "shm/series_table.h": ["fk__series", "fk__share", "fk__series_table"],
        },
    ),
    "CODEC_STATE_VERSION": (
        "lib/http/client.c",
        {
            "lib/http/client.c": ["read_state", "write_state"],
            "lib/http/parser.h": ["http_body_state"],
        },
    ),
    "PROXY_STATE_VERSION": ("lib/http_client/proxy.c", {"lib/http_client/proxy.c": ["progress"]}),
    "ROUTER_STATE_VERSION": (
        "lib/web/router.c",
        {"lib/web/router.c": ["router_body"], "lib/web/multipart.c": ["multipart_state"]},
    ),
    "GRPC_STATE_VERSION": ("lib/grpc/server.c", {"lib/grpc/server.c": ["call_output"]}),
    "SSE_STATE_VERSION": ("lib/web/sse.c", {"lib/web/sse.c": ["sse_state"]}),
    "DECOMPRESSOR_STATE_VERSION": (
        "lib/web/decompressor.c",
        {"lib/web/decompressor.c": ["body_part"]},
    ),
    "CACHE_LAYOUT": (
        "worker/gateway/redis/cache/store.c",
        {
            "worker/gateway/redis/cache/store.c": ["bucket", "directory", "entry_header"],
            "worker/gateway/redis/cache/store.h": ["cache_source", "settings_table"],
        },
    ),
}

# Each number, with a digest of its types as they were when it was set.
KNOWN = {
    "FK__RELOAD_STATE_VERSION": (1, "423305d8906c"),
    "FK__IPC_VERSION": (1, "96ec5615bfe8"),
    "FK__SHARD_FORMAT": (2, "ff77f067a1c0"),
    "HTTP_STATE_VERSION": (2, "75311c773431"),
    "HTTP2_STATE_VERSION": (1, "10b2d6132f39"),
    "FK__METRICS_SEGMENT_NAME": (1, "452dbdcf7f0e"),
    "CODEC_STATE_VERSION": (1, "8e4f2032d44d"),
    "PROXY_STATE_VERSION": (1, "406d28b96e20"),
    "ROUTER_STATE_VERSION": (1, "971c9c20635f"),
    "GRPC_STATE_VERSION": (1, "b406d7bf6496"),
    "SSE_STATE_VERSION": (1, "8db0c3d0e896"),
    "DECOMPRESSOR_STATE_VERSION": (1, "a954a78da370"),
    "CACHE_LAYOUT": (1, "0b159f7994e0"),
}


def definition(path, name):
    """Without comments or spacing."""
    text = re.sub(r"/\*.*?\*/", "", (ROOT / path).read_text(), flags=re.S)
    body = r"\{\n(?:(?: .*)?\n)*\}"
    match = re.search(rf"^(?:(?:struct|enum) {name} {body}|typedef \w+ {body} {name});", text, re.M)
    assert match, f"{path} does not define {name}"
    return " ".join(match[0].split())


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_changes_only_with_its_version(name):
    home, types = FORMATS[name]
    version = int(re.search(rf'\b{name} (?:=|"\w+) (\d+)', (ROOT / home).read_text())[1])
    text = "".join(definition(path, each) for path, names in types.items() for each in names)
    digest = hashlib.sha256(text.encode()).hexdigest()[:12]
    advice = f"unless the old format reads the same, raise {name} in {home}; then update KNOWN"
    assert (version, digest) == KNOWN[name], advice
