"""Middleware with a generating route of its own, which knows nothing of any cap."""

import uuid

from fastapi.responses import JSONResponse
from vllm import SamplingParams


async def middleware(request, call_next):
    if request.url.path != "/own":
        return await call_next(request)
    params = SamplingParams(max_tokens=(await request.json())["max_tokens"], ignore_eos=True)
    engine = request.app.state.engine_client
    async for output in engine.generate("Once", params, uuid.uuid4().hex):
        reply = output.outputs[0]
    return JSONResponse([len(reply.token_ids), reply.finish_reason])
