"""Puts the Python SDK behind the line protocol of ../scenario.py."""

import asyncio
import os
import sys
from unittest.mock import patch

from v2.nacos import ClientConfigBuilder, ConfigParam, NacosConfigService, NacosException
from v2.nacos.utils.net_util import NetUtils

GROUP = "DEFAULT_GROUP"


def say(kind: str, text: str) -> None:
    print(kind, text.encode().hex(), flush=True)


async def changed(_namespace: str, _group: str, _data_id: str, content: str) -> None:
    say("changed", content)


def confirm(done: bool) -> None:
    if not done:
        raise NacosException(0, "returned false")


async def call(client: NacosConfigService, verb: str, data_id: str, content: str, md5: str) -> str:
    param = ConfigParam(data_id=data_id, group=GROUP, content=bytes.fromhex(content).decode(), cas_md5=md5)
    match verb:
        case "get":
            return await client.get_config(param)
        case "publish" | "cas":
            confirm(await client.publish_config(param))
        case "delete":
            confirm(await client.remove_config(param))
        case "listen":
            await client.add_listener(data_id, GROUP, changed)
        case _:
            raise ValueError(verb)
    return ""


async def main() -> None:
    builder = ClientConfigBuilder().server_address(os.environ["SERVER"])
    config = builder.username(os.environ["USERNAME"]).password(os.environ["PASSWORD"]).build()
    client = None
    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            # Connecting logs in, so it can be what a wrong password fails.
            client = client or await NacosConfigService.create_config_service(config)
            say("ok", await call(client, *line.rstrip("\n").split(" ")))
        except NacosException as error:
            say("error", str(error))


# The SDK's own look-up fails on a host that has only loopback.
with patch.object(NetUtils, "get_local_ip", return_value="127.0.0.1"):
    asyncio.run(main())
