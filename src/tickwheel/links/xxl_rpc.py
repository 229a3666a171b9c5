"""The five calls as xxl-job-core 2.1 takes them: one Hessian object each way, with the token inside."""

import secrets
import time
from typing import Any

from tickwheel.links import hessian
from tickwheel.links.hessian import Array, Instance, Long

_RUN = "com.xxl.job.core.biz.model.TriggerParam"
_LONGS = ("logId", "logDateTime", "glueUpdatetime")
_ARGUMENTS = {
    "beat": {},
    "idleBeat": {"jobId": "int"},
    "kill": {"jobId": "int"},
    "log": {"logDateTime": "long", "logId": "long", "fromLineNum": "int"},
}


def speaks_rpc(address: str) -> bool:
    return "://" not in address


def request(name: str, body: dict[str, Any], token: str | None) -> bytes:
    fields = {key: Long(value) if key in _LONGS else value for key, value in body.items()}
    arguments: list[object]
    if name == "run":
        types, arguments = [_RUN], [Instance(_RUN, fields)]
    else:
        types, arguments = list(_ARGUMENTS[name].values()), [fields[key] for key in _ARGUMENTS[name]]
    call = {
        "requestId": secrets.token_hex(16),
        "createMillisTime": Long(time.time_ns() // 1_000_000),  # the executor compares it with its machine's clock
        "accessToken": token,
        "className": "com.xxl.job.core.biz.ExecutorBiz",
        "methodName": name,
        "parameterTypes": Array("[java.lang.Class", [Instance("java.lang.Class", {"name": each}) for each in types]),
        "parameters": Array("[object", arguments),
        "version": None,
    }
    return hessian.encode(Instance("com.xxl.rpc.remoting.net.params.XxlRpcRequest", call))


def envelope(body: bytes) -> Any:
    """The reply as a JSON executor would have given it."""
    response = hessian.decode(body)
    if (error := response["errorMsg"]) is None:
        return response["result"]
    # Its own words for this quote the token.
    return {"code": 500, "msg": "The access token is wrong." if "access token" in error.lower() else error}
