from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Message(_message.Message):
    __slots__ = ("header", "output", "input")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    header: Header
    output: Output
    input: Input
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., output: _Optional[_Union[Output, _Mapping]] = ..., input: _Optional[_Union[Input, _Mapping]] = ...) -> None: ...

class Header(_message.Message):
    __slots__ = ("status",)
    STATUS_FIELD_NUMBER: _ClassVar[int]
    status: int
    def __init__(self, status: _Optional[int] = ...) -> None: ...

class Output(_message.Message):
    __slots__ = ("state", "hello")
    STATE_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    state: State
    hello: Hello
    def __init__(self, state: _Optional[_Union[State, _Mapping]] = ..., hello: _Optional[_Union[Hello, _Mapping]] = ...) -> None: ...

class Input(_message.Message):
    __slots__ = ("command", "welcome")
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    command: Command
    welcome: Welcome
    def __init__(self, command: _Optional[_Union[Command, _Mapping]] = ..., welcome: _Optional[_Union[Welcome, _Mapping]] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("academy", "version", "brains", "parameters")
    ACADEMY_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    BRAINS_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    academy: str
    version: str
    brains: _containers.RepeatedCompositeFieldContainer[Brain]
    parameters: Parameters
    def __init__(self, academy: _Optional[str] = ..., version: _Optional[str] = ..., brains: _Optional[_Iterable[_Union[Brain, _Mapping]]] = ..., parameters: _Optional[_Union[Parameters, _Mapping]] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("seed",)
    SEED_FIELD_NUMBER: _ClassVar[int]
    seed: int
    def __init__(self, seed: _Optional[int] = ...) -> None: ...

class Brain(_message.Message):
    __slots__ = ("observation_size", "stacks", "action_size", "cameras", "action_descriptions", "action_space", "observation_space", "name", "kind")
    class Space(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        DISCRETE: _ClassVar[Brain.Space]
        CONTINUOUS: _ClassVar[Brain.Space]
    DISCRETE: Brain.Space
    CONTINUOUS: Brain.Space
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PLAYER: _ClassVar[Brain.Kind]
        HEURISTIC: _ClassVar[Brain.Kind]
        EXTERNAL: _ClassVar[Brain.Kind]
        INTERNAL: _ClassVar[Brain.Kind]
    PLAYER: Brain.Kind
    HEURISTIC: Brain.Kind
    EXTERNAL: Brain.Kind
    INTERNAL: Brain.Kind
    OBSERVATION_SIZE_FIELD_NUMBER: _ClassVar[int]
    STACKS_FIELD_NUMBER: _ClassVar[int]
    ACTION_SIZE_FIELD_NUMBER: _ClassVar[int]
    CAMERAS_FIELD_NUMBER: _ClassVar[int]
    ACTION_DESCRIPTIONS_FIELD_NUMBER: _ClassVar[int]
    ACTION_SPACE_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_SPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    observation_size: int
    stacks: int
    action_size: int
    cameras: _containers.RepeatedCompositeFieldContainer[Camera]
    action_descriptions: _containers.RepeatedScalarFieldContainer[str]
    action_space: Brain.Space
    observation_space: Brain.Space
    name: str
    kind: Brain.Kind
    def __init__(self, observation_size: _Optional[int] = ..., stacks: _Optional[int] = ..., action_size: _Optional[int] = ..., cameras: _Optional[_Iterable[_Union[Camera, _Mapping]]] = ..., action_descriptions: _Optional[_Iterable[str]] = ..., action_space: _Optional[_Union[Brain.Space, str]] = ..., observation_space: _Optional[_Union[Brain.Space, str]] = ..., name: _Optional[str] = ..., kind: _Optional[_Union[Brain.Kind, str]] = ...) -> None: ...

class Camera(_message.Message):
    __slots__ = ("width", "height", "grey")
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    GREY_FIELD_NUMBER: _ClassVar[int]
    width: int
    height: int
    grey: bool
    def __init__(self, width: _Optional[int] = ..., height: _Optional[int] = ..., grey: _Optional[bool] = ...) -> None: ...

class Parameters(_message.Message):
    __slots__ = ("values",)
    class ValuesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.ScalarMap[str, float]
    def __init__(self, values: _Optional[_Mapping[str, float]] = ...) -> None: ...

class State(_message.Message):
    __slots__ = ("global_done", "brains")
    class BrainsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Agents
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Agents, _Mapping]] = ...) -> None: ...
    GLOBAL_DONE_FIELD_NUMBER: _ClassVar[int]
    BRAINS_FIELD_NUMBER: _ClassVar[int]
    global_done: bool
    brains: _containers.MessageMap[str, Agents]
    def __init__(self, global_done: _Optional[bool] = ..., brains: _Optional[_Mapping[str, Agents]] = ...) -> None: ...

class Agents(_message.Message):
    __slots__ = ("agents",)
    AGENTS_FIELD_NUMBER: _ClassVar[int]
    agents: _containers.RepeatedCompositeFieldContainer[Agent]
    def __init__(self, agents: _Optional[_Iterable[_Union[Agent, _Mapping]]] = ...) -> None: ...

class Agent(_message.Message):
    __slots__ = ("observation", "images", "text", "previous_action", "previous_text", "memories", "reward", "done", "timed_out", "id")
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_ACTION_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_TEXT_FIELD_NUMBER: _ClassVar[int]
    MEMORIES_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    TIMED_OUT_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    observation: bytes
    images: _containers.RepeatedScalarFieldContainer[bytes]
    text: str
    previous_action: _containers.RepeatedScalarFieldContainer[float]
    previous_text: str
    memories: _containers.RepeatedScalarFieldContainer[float]
    reward: float
    done: bool
    timed_out: bool
    id: int
    def __init__(self, observation: _Optional[bytes] = ..., images: _Optional[_Iterable[bytes]] = ..., text: _Optional[str] = ..., previous_action: _Optional[_Iterable[float]] = ..., previous_text: _Optional[str] = ..., memories: _Optional[_Iterable[float]] = ..., reward: _Optional[float] = ..., done: _Optional[bool] = ..., timed_out: _Optional[bool] = ..., id: _Optional[int] = ...) -> None: ...

class Command(_message.Message):
    __slots__ = ("brains", "parameters", "training", "kind")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STEP: _ClassVar[Command.Kind]
        RESET: _ClassVar[Command.Kind]
        QUIT: _ClassVar[Command.Kind]
    STEP: Command.Kind
    RESET: Command.Kind
    QUIT: Command.Kind
    class BrainsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Actions
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Actions, _Mapping]] = ...) -> None: ...
    BRAINS_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    TRAINING_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    brains: _containers.MessageMap[str, Actions]
    parameters: Parameters
    training: bool
    kind: Command.Kind
    def __init__(self, brains: _Optional[_Mapping[str, Actions]] = ..., parameters: _Optional[_Union[Parameters, _Mapping]] = ..., training: _Optional[bool] = ..., kind: _Optional[_Union[Command.Kind, str]] = ...) -> None: ...

class Actions(_message.Message):
    __slots__ = ("actions",)
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    actions: _containers.RepeatedCompositeFieldContainer[Action]
    def __init__(self, actions: _Optional[_Iterable[_Union[Action, _Mapping]]] = ...) -> None: ...

class Action(_message.Message):
    __slots__ = ("values", "text", "memories")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    MEMORIES_FIELD_NUMBER: _ClassVar[int]
    values: bytes
    text: str
    memories: bytes
    def __init__(self, values: _Optional[bytes] = ..., text: _Optional[str] = ..., memories: _Optional[bytes] = ...) -> None: ...
