"""Opens the stores of a run's behaviours."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from volley.config import names
from volley.config.overrides import Overrides, resolve, value_overrides
from volley.config.schema import Config
from volley.store.free_folders import holds_run, numbered, safe_name
from volley.store.metadata import OWN_FOLDER, RunMetadata, StoredBehaviour
from volley.store.run_store import ReopenedRun, RunStore
from volley.store.storage import Storage, place_within, storage_errors
from volley_core.errors import InputError
from volley_core.spec import EnvSpec


class NewBehaviour(Protocol):
    """What the store needs of a behaviour's plan."""

    @property
    def spec(self) -> EnvSpec: ...

    @property
    def stored_config(self) -> Config: ...

    @property
    def derived(self) -> Mapping[str, Any]: ...


class BehaviourStores:
    """Each behaviour has a folder under `behaviours/`, laid out as a run's and with a store of its own.

    The exception is the one behaviour that a run began with, which has the `root` store. `cleanup` is given
    each folder's lock.
    """

    def __init__(self, root: RunStore, cleanup: ExitStack) -> None:
        self.root, self._cleanup = root, cleanup
        self.reopened: dict[str, ReopenedRun] = {}
        """Those under `behaviours/` that the run had before this resume."""
        self.by_behaviour: dict[str, RunStore] = {}
        """Those whose training has begun."""

    def reopen(self, run: ReopenedRun, given: Sequence[Overrides]) -> None:
        """Takes the root as it was reopened, and the settings that were given for the resume."""
        config, storage = resolve(run.overrides), run.earlier.checkpoint.storage
        shared = {
            name: getattr(getattr(config, each.section), each.field)
            for name, each in names.settings().items()
            if each.is_shared
        }
        for name, stored in self.root.metadata.behaviours.items():
            if stored.folder == OWN_FOLDER:
                continue
            place = str(self._home(stored.folder))
            if storage is not None and (run.downloaded or not holds_run(place)):
                place = place_within(storage, stored.folder)
            if not holds_run(place):
                raise InputError(f"The run has the behaviour {name}, but {place} is missing. Put it back.")
            own = shared | self._places(stored.folder, config)
            overrides = (*given, value_overrides(own, "the run"), Overrides(behaviour=name))
            opened = RunStore.reopen(place, None, overrides, partial(self._home, stored.folder))
            self.reopened[name] = self._cleanup.enter_context(opened)
            found = self.reopened[name].store.metadata
            if (found.run_id, found.behaviour) != (self.root.metadata.run_id, name):
                raise InputError(
                    f"{place} does not hold this run's {name}. Put that back. To train on from another "
                    f"policy, start a new run with --set behaviours.{name}.init=POLICY."
                )

    def begin_in_root(self, spec: EnvSpec, *, may_grow: bool) -> None:
        """The root has begun already. Only a run that may get more behaviours records this one."""
        self.by_behaviour[spec.name] = root = self.root
        others = {name: each for name, each in root.metadata.behaviours.items() if each.folder != OWN_FOLDER}
        if may_grow or root.metadata.behaviours:
            with storage_errors(root.folder.path):
                root.record_behaviours({spec.name: StoredBehaviour.of(spec, OWN_FOLDER)} | others)

    def begin_within(self, behaviours: Sequence[NewBehaviour]) -> list[RunStore]:
        """Begins the training of these behaviours under `behaviours/`, and records the new ones."""
        added = {}
        for behaviour in behaviours:
            spec, config = behaviour.spec, behaviour.stored_config
            known = self.root.metadata.behaviours.get(spec.name)
            folder = known.folder if known else self._free_folder(spec.name, config)
            places = self._places(folder, config)
            own = _with_places(config, places["run.dir"], places["checkpoint.storage"])
            if known:
                store = self.reopened[spec.name].store
            else:
                root = self.root.metadata
                metadata = RunMetadata(run_id=root.run_id, behaviour=spec.name)
                created = RunStore.create(own, spec.name, metadata=metadata, home=partial(self._home, folder))
                store = self._cleanup.enter_context(created)
            store.begin(_with_places(own, None, own.checkpoint.storage), behaviour.derived)
            self.by_behaviour[spec.name] = store
            added[spec.name] = StoredBehaviour.of(spec, folder)
        with storage_errors(self.root.folder.path):
            self.root.record_behaviours(self.root.metadata.behaviours | added)
        return [self.by_behaviour[name] for name in added]

    def _home(self, folder: str) -> Path:
        return self.root.follow_folder().path / folder

    def _places(self, folder: str, config: Config) -> dict[str, str | None]:
        storage = config.checkpoint.storage
        return {
            "run.dir": str(self._home(folder)),
            "checkpoint.storage": storage and place_within(storage, folder),
        }

    def _free_folder(self, name: str, config: Config) -> str:
        """A behaviour's name may hold anything, and two may differ only in case."""
        stem = safe_name(name) or "behaviour"
        taken = {
            path.name.lower() for path in self._home("behaviours").glob("*") if (path / "run.json").exists()
        }
        if config.checkpoint.storage is not None:
            with suppress(OSError):
                taken |= {each.lower() for each in Storage(config.checkpoint.storage).names("behaviours")}
        return f"behaviours/{next(each for each in numbered(stem) if each.lower() not in taken)}"


def _with_places(config: Config, folder: str | None, storage: str | None) -> Config:
    """A behaviour's own config has nothing of the others'."""
    run = config.run.model_copy(update={"dir": folder})
    checkpoint = config.checkpoint.model_copy(update={"storage": storage})
    return config.model_copy(update={"run": run, "checkpoint": checkpoint, "behaviours": {}})
