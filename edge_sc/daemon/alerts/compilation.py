"""Turns the `[[alert]]` tables into rules, and refuses labels and sources that do not exist."""

from collections.abc import Sequence

from edge_sc.audio.sources import DEFAULT_MICROPHONE
from edge_sc.daemon.alerts.rules import AlertRule
from edge_sc.engine.config import ModelConfig
from edge_sc.errors import UserError
from edge_sc.formats.urls import redact_source_name
from edge_sc.labels import GAP
from edge_sc.settings import AlertSettings, Settings, SourceSettings, format_suggestion
from edge_sc.stream.detector_selection import expand_labels, fold_label, resolve_label


def _map_rule_labels(settings: AlertSettings, config: ModelConfig) -> dict[str, str]:
    labels = [GAP if fold_label(name) == GAP else resolve_label(config, name) for name in settings.labels]
    rule_labels = {
        refinement: label for label in labels if label != GAP for refinement in expand_labels(config, [label])
    }
    return rule_labels | {label: label for label in labels}  # a refinement that is listed itself has its own alert


def _resolve_source_name(name: str, known_names: Sequence[str]) -> str:
    name = redact_source_name(name)
    matches = [known for known in known_names if known == name]
    matches += [known for known in known_names if known.casefold() == name.casefold()]
    if not matches:
        hint = format_suggestion(name, known_names) or f"; choose from: {', '.join(known_names)}"
        raise UserError(f"there is no source {name!r}{hint}")
    return matches[0]


def _predict_source_name(source: SourceSettings) -> str:
    """For a configured source that `--input` has left out, and that therefore must not be opened."""
    address = "stdin" if source.input == "-" else source.input or DEFAULT_MICROPHONE
    suffix = f", channel {source.channel}" if source.channel else ""
    return redact_source_name(source.name or address + suffix)


def compile_rules(settings: Settings, config: ModelConfig, running_source_names: Sequence[str] = ()) -> list[AlertRule]:
    known_names = list(dict.fromkeys([*running_source_names, *map(_predict_source_name, settings.source)]))
    rules = []
    for alert in settings.alert:
        try:
            source_names = frozenset(_resolve_source_name(name, known_names) for name in alert.sources)
            rules.append(AlertRule(alert, _map_rule_labels(alert, config), source_names))
        except UserError as error:
            raise UserError(f"alert {alert.name!r}: {error}") from None
    return rules
