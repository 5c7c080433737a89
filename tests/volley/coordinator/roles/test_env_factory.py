import pickle
from random import choice, random

from numpy.random import uniform

from volley.coordinator.roles.env_factory import serialise_with


def test_a_users_function_draws_from_the_global_generators_of_the_process_that_it_is_sent_to():
    def generators():
        return [each.__self__ for each in (choice, random, uniform)]

    sent = pickle.loads(serialise_with(generators, generators, "it", ""))
    assert sent is not generators
    assert all(new is old for new, old in zip(sent(), generators(), strict=True))
