"""Plays one episode with OpenEnv's own client, in its own virtual environment."""

import json
import sys

from openenv.core.generic_client import GenericEnvClient

url, options, actions = json.load(sys.stdin)
with GenericEnvClient(base_url=url).sync() as env:
    results = [env.reset(**options), *(env.step(action) for action in actions)]
    assert env.state()["step_count"] == len(actions)
    assert results[-1].done and results[-1].metadata["outcome"] == "success"
    try:
        env.step(actions[0])
    except RuntimeError as error:
        assert "SESSION_ERROR" in str(error)
        print(json.dumps([[one.observation["text"], one.reward or 0] for one in results]))
