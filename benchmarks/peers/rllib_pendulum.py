"""RLlib's SAC on Pendulum-v1, set as in its own tuned example. Ends at a 10-episode mean of -200."""

import sys

import ray
import torch
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig


def main(seed: int) -> None:
    ray.init(include_dashboard=False)
    torch.set_num_threads(1)
    config = (
        SACConfig()
        .environment("Pendulum-v1")
        .debugging(seed=seed)
        .training(
            initial_alpha=1.001,
            actor_lr=2e-4,
            critic_lr=8e-4,
            alpha_lr=9e-4,
            lr=None,
            target_entropy="auto",
            n_step=(2, 5),
            tau=0.005,
            train_batch_size_per_learner=256,
            target_network_update_freq=1,
            replay_buffer_config={
                "type": "PrioritizedEpisodeReplayBuffer",
                "capacity": 100_000,
                "alpha": 1.0,
                "beta": 0.0,
            },
            num_steps_sampled_before_learning_starts=256,
        )
        .rl_module(
            model_config=DefaultModelConfig(
                fcnet_hiddens=[256, 256],
                fcnet_activation="relu",
                fcnet_kernel_initializer=torch.nn.init.xavier_uniform_,
                head_fcnet_hiddens=[],
                head_fcnet_activation=None,
                head_fcnet_kernel_initializer="orthogonal_",
                head_fcnet_kernel_initializer_kwargs={"gain": 0.01},
                fusionnet_hiddens=[256, 256, 256],
                fusionnet_activation="relu",
            )
        )
        .reporting(metrics_num_episodes_for_smoothing=10)
    )
    algorithm = config.build_algo()
    while True:
        runners = algorithm.train().get("env_runners", {})
        if runners.get("num_episodes_lifetime", 0) >= 10 and runners["episode_return_mean"] >= -200:
            return


if __name__ == "__main__":
    main(int(sys.argv[1]))
