from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class WeightsRequest(_message.Message):
    __slots__ = ("known_run_id", "known_version", "best", "behaviour")
    KNOWN_RUN_ID_FIELD_NUMBER: _ClassVar[int]
    KNOWN_VERSION_FIELD_NUMBER: _ClassVar[int]
    BEST_FIELD_NUMBER: _ClassVar[int]
    BEHAVIOUR_FIELD_NUMBER: _ClassVar[int]
    known_run_id: str
    known_version: int
    best: bool
    behaviour: str
    def __init__(self, known_run_id: _Optional[str] = ..., known_version: _Optional[int] = ..., best: _Optional[bool] = ..., behaviour: _Optional[str] = ...) -> None: ...

class Weights(_message.Message):
    __slots__ = ("run_id", "version", "policy", "unchanged")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    UNCHANGED_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    version: int
    policy: bytes
    unchanged: bool
    def __init__(self, run_id: _Optional[str] = ..., version: _Optional[int] = ..., policy: _Optional[bytes] = ..., unchanged: _Optional[bool] = ...) -> None: ...
