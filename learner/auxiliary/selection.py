"""Chooses a learner's auxiliary modules."""

from learner.auxiliary.cloning import CLONING_UPDATES, Cloning
from learner.auxiliary.curiosity import Curiosity
from learner.auxiliary.discriminator import Discriminator
from learner.auxiliary.teacher import Teacher
from learner.messages import LearnerTask
from learner.update import Auxiliary, UpdateRule


def auxiliaries(task: LearnerTask, rule: UpdateRule) -> dict[str, Auxiliary]:
    """By the name under which each is checkpointed."""
    chosen: dict[str, Auxiliary] = {}
    if task.curiosity.enabled:
        replay_rows = task.replay.shards * task.replay.shard_capacity if task.replay else task.fetch_rows
        chosen["curiosity"] = Curiosity(rule, task.curiosity.strength, replay_rows)
    if task.teacher is not None:
        chosen["teacher"] = Teacher(rule, task.teacher, task.updates)
    if task.demonstrations is None:
        return chosen
    if task.imitation.enabled:
        chosen["discriminator"] = Discriminator(rule, task.demonstrations, task.imitation.strength)
    # A policy that was given to start from may be better than the demonstrator.
    if not task.fine_tune and task.updates < CLONING_UPDATES:
        chosen["cloning"] = Cloning(rule, task.demonstrations, task.updates)
    return chosen
