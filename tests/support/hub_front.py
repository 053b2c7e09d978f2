"""Nodes before the Hub stand-in, and clients that know nothing of this machine's Hub settings."""

from .hub import Hub

NODE_TOKEN = "hf_the_nodes_own_token"


def hub_settings(hub: Hub, **settings):
    """For start_node(**...): the stand-in as origin hf, read with NODE_TOKEN, and no retries."""
    hub.tokens.add(NODE_TOKEN)
    usual = {"hf_endpoint": hub.url, "origin_retries": 0, "env": {"HF_TOKEN": NODE_TOKEN}}
    return {"origin": {"hf": "hf://"}, **usual, **settings}


def client_environment(endpoint, home, token=""):
    return {
        "HF_ENDPOINT": endpoint,
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN": token,
        "HF_TOKEN_FILE": "",
        "HF_TOKEN_PATH": str(home / "token"),
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_XET": "0",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    }
