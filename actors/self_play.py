"""Games against opponents: one team learns or is judged, and earlier policies or bots play the others."""

from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from actors.bots import Bot
from actors.controller import Controller
from actors.envs.interface import Ends, Environment, EnvironmentWrapper, GameResult, Step
from actors.games import Game, Pairing, Player, Seat, result_by_last_reward, result_metrics
from volley_core.arrays import Floats
from volley_core.choices import zero_actions
from volley_core.policy.policy import Policy
from volley_core.spec import EnvSpec

OpponentFor = Callable[[EnvSpec, Policy | None], Controller]


class SelfPlayEnv(EnvironmentWrapper):
    """Acts for the opponents, shows only the other agents, and tells those how their games ended.

    A new `pairing` holds for the games that begin after it is set, so none changes hands half-way.
    `explorer_for` makes the controllers of opponents that explore.
    """

    def __init__(self, env: Environment, pairing: Pairing, explorer_for: OpponentFor = Controller.of) -> None:
        super().__init__(env)
        self.pairing, self._explorer_for = pairing, explorer_for
        self._teams = sorted({team for spec in env.specs.values() for team in spec.teams})
        self._steps: dict[str, Step] = {}
        """The last ones, with the opponents' rows."""
        self._games: dict[tuple[int, str], Game] = {}
        self._begun: Counter[tuple[int, str]] = Counter()
        """Both are by `_place`."""
        self._opponents: dict[tuple[int, str], Controller] = {}
        """By the number of their pairing, and their behaviour."""

    def reset_all(self) -> dict[str, Step]:
        self._games.clear()
        return self._hide_opponents(self._env.reset_all())

    def step_all(self, actions: Mapping[str, Floats]) -> dict[str, Step]:
        joined = {name: self._join(name, step, actions.get(name)) for name, step in self._steps.items()}
        return self._hide_opponents(self._env.step_all(joined))

    def _place(self, seat: Seat) -> tuple[int, str]:
        """Where an agent's game is played. In Unity, each agent is all that is known of its game."""
        name, agent = seat
        return (agent, name) if self.spec.is_unity else (agent // self.specs[name].scene_size, "")

    def _game(self, seat: Seat) -> Game:
        if (place := self._place(seat)) not in self._games:
            # So two sides that are played one after the other get the same openings.
            random = np.random.default_rng([self.pairing.seed, place[0], self._begun[place]])
            self._games[place] = Game(self.pairing, self._teams, random)
            self._begun[place] += 1
        return self._games[place]

    def _hide_opponents(self, steps: dict[str, Step]) -> dict[str, Step]:
        self._steps = steps
        ended = {name: step.ends for name, step in steps.items() if step.ends}
        for name, ends in ended.items():
            self._note_ends(name, ends)
        shown_ends = {name: self._shown_ends(name, ends) for name, ends in ended.items()}
        if ended:
            self._games = {place: game for place, game in self._games.items() if not game.is_over}
        return {
            name: _rows_of(s, self._note_rows(name, s), shown_ends.get(name)) for name, s in steps.items()
        }

    def _note_rows(self, name: str, step: Step) -> list[int]:
        """Returns the rows to show."""
        shown = []
        for row, agent in enumerate(step.agents.tolist()):
            game = self._game(seat := (name, agent))
            if seat not in game.teams or seat in game.ends:
                game.ends.pop(seat, None)
                game.teams[seat] = int(step.affiliations.teams[row]) if step.affiliations else 0
                if game.is_opponent(seat):
                    self._opponent(game.pairing, name).begin(step.agents[row : row + 1])
            game.returns[seat] += float(step.rewards[row])
            if not game.is_opponent(seat):
                shown.append(row)
        return shown

    def _note_ends(self, name: str, ends: Ends) -> None:
        for row, agent in enumerate(ends.agents.tolist()):
            game = self._game(seat := (name, agent))
            game.teams.setdefault(seat, ends.teams[row] if ends.teams else 0)
            game.returns[seat] += float(ends.rewards[row])
            game.ends[seat] = int(ends.kinds[row])

    def _shown_ends(self, name: str, ends: Ends) -> Ends | None:
        games: dict[int, GameResult] = {}
        metrics = list(ends.metrics or [{}] * len(ends.agents))
        for row, agent in enumerate(ends.agents.tolist()):
            if not (game := self._game(seat := (name, agent))).is_opponent(seat):
                team = game.teams[seat]
                result = result_by_last_reward(ends, row) if self.spec.is_unity else game.result(team)
                games[row] = GameResult(game.pairing.number, team, result)
                if game.pairing.fixed:
                    metrics[row] = {**metrics[row], **result_metrics(result)}
        if not (rows := list(games)):
            return None
        return Ends(
            agents=ends.agents[rows],
            observations=ends.observations[rows],
            rewards=ends.rewards[rows],
            kinds=ends.kinds[rows],
            frames=None if ends.frames is None else ends.frames[rows],
            masks=None if ends.masks is None else ends.masks[rows],
            later_rewards=[ends.later_rewards[row] for row in rows] if ends.later_rewards else (),
            own_returns=[ends.own_returns[row] for row in rows] if ends.own_returns else (),
            games=list(games.values()),
            metrics=[metrics[row] for row in rows],
            idle=[agent for agent in ends.idle if agent in ends.agents[rows]],
        )

    def _join(self, name: str, step: Step, actions: Floats | None) -> Floats:
        """Takes the actions of the agents that were shown, and returns all agents'."""
        spec, shown, rows_by_pairing = self.specs[name], list[int](), dict[int, list[int]]()
        seats = [(name, agent) for agent in step.agents.tolist()]
        games = [self._game(seat) for seat in seats]
        for row, (seat, game) in enumerate(zip(seats, games, strict=True)):
            rows = rows_by_pairing.setdefault(game.pairing.number, []) if game.is_opponent(seat) else shown
            rows.append(row)
        if actions is None:
            joined = zero_actions(len(seats), spec.action_size, spec.actions.branches, step.masks)
        else:
            joined = np.empty((len(seats), spec.action_size), np.float32)
            joined[shown] = actions
        for number, rows in rows_by_pairing.items():
            opponent = self._opponents[number, name]
            joined[rows] = opponent.choose(opponent.with_a_choice_left(_rows_of(step, rows)))
        for row, (seat, game) in enumerate(zip(seats, games, strict=True)):
            masks = None if step.masks is None else step.masks[row : row + 1]
            if (move := game.opening_move(seat, spec.actions, masks)) is not None:
                joined[row] = move
        return joined

    def _opponent(self, pairing: Pairing, name: str) -> Controller:
        if (pairing.number, name) not in self._opponents:
            playing = {game.pairing.number for game in self._games.values()}
            self._opponents = {key: each for key, each in self._opponents.items() if key[0] in playing}
            player = pairing.opponents[name]
            self._opponents[pairing.number, name] = self._controller(self.specs[name], player, pairing)
        return self._opponents[pairing.number, name]

    def _controller(self, spec: EnvSpec, player: Player, pairing: Pairing) -> Controller:
        if isinstance(player, Bot):
            return player.controller(spec, self._env, seed=pairing.seed)
        policy = None if player is None else Policy.decode(player)
        if pairing.fixed:
            return Controller.of(spec, policy and policy.fitted_to(spec), seed=pairing.seed)
        return self._explorer_for(spec, policy)


def _rows_of(step: Step, rows: list[int], ends: Ends | None = None) -> Step:
    return Step(
        agents=step.agents[rows],
        observations=step.observations[rows],
        rewards=step.rewards[rows],
        ends=ends,
        frames=None if step.frames is None else step.frames[rows],
        masks=None if step.masks is None else step.masks[rows],
    )
