"""Plays an env as Verifiers does."""

import verifiers.v1 as vf


async def one_episode(env, model):
    client = vf.EvalClientConfig(base_url=model.base_url, api_key_var="NO_SUCH_KEY")
    async with env.serving():
        return await env.run_slot(
            env.slots(next(iter(env.taskset)))[0], vf.ModelContext(model=model.name, client=client)
        )
