"""Decodes recordings with Unity's own client, in the side environment: `genuine_decoding.py JOB RESULT`.

The job is JSON with `protocol`, `files`, and the names of those files whose pictures' shapes have their
`channels_last`. The result has an array "FILE/BEHAVIOUR/FIELD" with a row for each agent of each message. The
fields are `id`, `reward`, `done`, `obs_N` for each sensor, and `forbidden` for the rows that are not done.
"""

import base64
import gzip
import json
import sys
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from google.protobuf.internal.decoder import _DecodeVarint32

DEMO_SPEC_OFFSET = 33


def requests(file, kind):
    with gzip.open(file) as lines:
        return [kind.FromString(base64.b64decode(json.loads(line)["player"])).unity_output for line in lines]


def api4_rows(file, _):
    from communicator_objects import UnityMessage
    from unityagents import UnityEnvironment

    client = SimpleNamespace(brains=defaultdict(lambda: SimpleNamespace(number_visual_observations=0)))
    for output in requests(file, UnityMessage):
        for name, info in UnityEnvironment._get_state(client, output.rl_output)[0].items():
            for row in zip(info.agents, info.rewards, info.local_done, info.vector_observations, strict=True):
                yield name, dict(zip(("id", "reward", "done", "obs_0"), row, strict=True))


def conversation_agents(file):
    from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto

    brains = {}
    for output in requests(file, UnityMessageProto):
        brains |= {brain.brain_name: brain for brain in output.rl_initialization_output.brain_parameters}
        for team in sorted(output.rl_output.agentInfos):
            yield from ((brains[team], agent) for agent in output.rl_output.agentInfos[team].value)


def demo_agents(file):
    from mlagents_envs.communicator_objects.agent_info_action_pair_pb2 import AgentInfoActionPairProto
    from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto
    from mlagents_envs.communicator_objects.demonstration_meta_pb2 import DemonstrationMetaProto

    data = file.read_bytes()

    def read(kind, at):
        length, at = _DecodeVarint32(data, at)
        return kind.FromString(data[at : at + length]), at + length

    brain, at = read(BrainParametersProto, DEMO_SPEC_OFFSET)
    for _ in range(read(DemonstrationMetaProto, 0)[0].number_steps):
        pair, at = read(AgentInfoActionPairProto, at)
        yield brain, pair.agent_info


def api1x_rows(file, channels_last):
    """The client needs help with two kinds of shape, and would refuse their PNGs after decoding them.

    It knows only shapes with their channels first, and a grid sensor declares its width before its height.
    """
    from mlagents_envs.rpc_utils import behavior_spec_from_proto, process_pixels, steps_from_proto

    for brain, agent in demo_agents(file) if file.suffix == ".demo" else conversation_agents(file):
        for sent in agent.observations:
            if sent.compression_type:
                channels = sent.shape[-1 if channels_last else 0]
                sent.shape[:] = channels, *process_pixels(sent.compressed_data, channels).shape[1:]
        deciding, ended = steps_from_proto([agent], behavior_spec_from_proto(brain, agent))
        steps = ended if len(ended) else deciding
        row = {
            "id": steps.agent_id[0],
            "reward": (steps.reward + steps.group_reward)[0],
            "done": steps is ended,
        }
        for index, (sent, (values,)) in enumerate(zip(agent.observations, steps.obs, strict=True)):
            is_last = channels_last and values.ndim == 3 and not sent.compression_type
            row[f"obs_{index}"] = values.transpose(2, 0, 1) if is_last else values
        if steps is deciding and steps.action_mask:
            row["forbidden"] = np.concatenate(steps.action_mask, axis=1)[0]
        yield brain.brain_name.partition("?")[0], row


def main(job_json, result_file):
    job, columns = json.loads(job_json), defaultdict(list)
    read_rows = api4_rows if job["protocol"] == "API-4" else api1x_rows
    for file in map(Path, job["files"]):
        for behaviour, row in read_rows(file, file.name in job["channels_last"]):
            for field, value in row.items():
                columns[f"{file.name}/{behaviour}/{field}"].append(value)
    np.savez(result_file, **columns)


if __name__ == "__main__":
    main(*sys.argv[1:])
