"""Trains SBX until it reaches a score: TASK SEED TARGET SAC|TD3.

RL Zoo's settings are tuned for few steps, and not for few seconds, so these depart from them where a user in
a hurry would. Several environments share each call of the policy, updates are made 32 at a time in one
compiled loop, and JAX keeps its compiled code in the temporary folder.

- Pendulum has the Zoo's learning rate, and the Zoo's discount and noise for TD3. The networks, the batch and
  the warm-up are the smaller ones of RLtools' own comparison with SBX, and the targets move faster.
- Hopper has the sizes, rates, two-step targets and replay ratio with which Volley learns it on a CPU. An
  update then has about an eighth of the arithmetic of the Zoo's, which has 256 units and 256 rows.
"""

import sys
import tempfile
from functools import partial

import gymnasium
import jax
import numpy as np
import sbx
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stop_rules import stop_rule

SHARED = {"learning_rate": 1e-3, "tau": 0.02, "gradient_steps": 32}
PENDULUM = SHARED | {
    "policy_kwargs": {"net_arch": [64, 64]},
    "batch_size": 100,
    "gamma": 0.98,
    "learning_starts": 100,
    "train_freq": 8,
}
SETTINGS = {
    ("Pendulum-v1", "SAC"): PENDULUM,
    ("Pendulum-v1", "TD3"): PENDULUM | {"action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.1))},
    ("Hopper-v5", "SAC"): SHARED
    | {
        "policy_kwargs": {"net_arch": [128, 128]},
        "batch_size": 128,
        "learning_starts": 5000,
        "train_freq": 16,
        "policy_delay": 2,
        "n_steps": 2,
    },
}
ENVIRONMENTS = {"Pendulum-v1": 4, "Hopper-v5": 8}


def main(task: str, seed: int, target: float, algorithm: str) -> None:
    jax.config.update("jax_compilation_cache_dir", tempfile.gettempdir())
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    env = make_vec_env(partial(gymnasium.make, task), ENVIRONMENTS[task], seed)
    model = getattr(sbx, algorithm)("MlpPolicy", env, seed=seed, **SETTINGS[task, algorithm])
    rule = stop_rule(
        task, target, partial(gymnasium.make, task), lambda seen: model.predict(seen, deterministic=True)[0]
    )

    def goes_on(variables: dict, _: dict) -> bool:
        for info in variables["infos"]:
            if "episode" in info:
                rule.add(info["episode"]["r"], model.num_timesteps)
        return not rule.reached()

    model.learn(10**9, goes_on, log_interval=None)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), sys.argv[4])
