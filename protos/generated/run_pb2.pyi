from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class GetStatusRequest(_message.Message):
    __slots__ = ("run_id",)
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    def __init__(self, run_id: _Optional[str] = ...) -> None: ...

class RunStatus(_message.Message):
    __slots__ = ("run_id", "state", "episodes", "transitions", "updates", "seconds", "mean_score", "endpoint", "weights_version", "workers", "transitions_per_second", "updates_per_second", "bottleneck", "more_workers_help", "json")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    TRANSITIONS_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    MEAN_SCORE_FIELD_NUMBER: _ClassVar[int]
    ENDPOINT_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_VERSION_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    TRANSITIONS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    UPDATES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    BOTTLENECK_FIELD_NUMBER: _ClassVar[int]
    MORE_WORKERS_HELP_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    state: str
    episodes: int
    transitions: int
    updates: int
    seconds: float
    mean_score: float
    endpoint: str
    weights_version: int
    workers: int
    transitions_per_second: float
    updates_per_second: float
    bottleneck: str
    more_workers_help: bool
    json: str
    def __init__(self, run_id: _Optional[str] = ..., state: _Optional[str] = ..., episodes: _Optional[int] = ..., transitions: _Optional[int] = ..., updates: _Optional[int] = ..., seconds: _Optional[float] = ..., mean_score: _Optional[float] = ..., endpoint: _Optional[str] = ..., weights_version: _Optional[int] = ..., workers: _Optional[int] = ..., transitions_per_second: _Optional[float] = ..., updates_per_second: _Optional[float] = ..., bottleneck: _Optional[str] = ..., more_workers_help: _Optional[bool] = ..., json: _Optional[str] = ...) -> None: ...

class ScaleRequest(_message.Message):
    __slots__ = ("run_id", "workers")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    workers: int
    def __init__(self, run_id: _Optional[str] = ..., workers: _Optional[int] = ...) -> None: ...

class ScaleResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StopRequest(_message.Message):
    __slots__ = ("run_id",)
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    def __init__(self, run_id: _Optional[str] = ...) -> None: ...

class StopResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
