"""Which outputs a source feeds. Every output is opt-in, so a new one is off for files and for the window."""

from dataclasses import dataclass
from enum import Enum, auto


class Output(Enum):
    LOG = auto()  # `settings.db`; without it, rows go to a temporary log that is deleted on exit
    HTTP = auto()
    MQTT = auto()
    CLIPS = auto()
    ALERTS = auto()  # never for a source that is not live


NO_OUTPUTS: frozenset[Output] = frozenset()
ALL_OUTPUTS = frozenset(Output)


@dataclass(frozen=True)
class OutputRequest:
    """What the user asked for in this invocation, as opposed to what the settings file holds for live use."""

    has_db_option: bool = False
    has_listen_option: bool = False
    has_mqtt_option: bool = False
    has_input_option: bool = False
    has_config_option: bool = False
    settings_list_sources: bool = False
    settings_name_log: bool = False


def select_non_live_outputs(request: OutputRequest) -> frozenset[Output]:
    """The outputs of `demo`, files and pipes without `--live`, whose rows are not dated by when they were recorded."""
    is_listed_in_settings = request.settings_list_sources and not request.has_input_option
    is_logged = request.has_db_option or (is_listed_in_settings and request.settings_name_log)
    has_dedicated_settings = request.has_config_option and not request.settings_list_sources
    enabled = {
        Output.LOG: is_logged,
        Output.HTTP: request.has_listen_option or is_listed_in_settings,
        Output.MQTT: request.has_mqtt_option or is_listed_in_settings,
        Output.CLIPS: is_logged or is_listed_in_settings or has_dedicated_settings,
    }
    return frozenset(output for output, is_enabled in enabled.items() if is_enabled)
