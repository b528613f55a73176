"""The relations between detectable labels, by which one sound is reported under one name."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from edge_sc.engine.config import DetectorSpec
from edge_sc.engine.vocabulary import FINE_LABEL_CLASSES, LABEL_CLASSES

# The refinements of each general label, in addition to LABEL_CLASSES. Both tables are model-labelled.
_REFINEMENTS: dict[str, tuple[str, ...]] = {
    "alarm": ("smoke_alarm",),
    "bang": ("gunshot",),
    "Aircraft": ("Aircraft engine", "Fixed-wing aircraft, airplane", "Helicopter", "Propeller, airscrew"),
    "Aircraft engine": ("Jet engine",),
    "Alarm": ("smoke_alarm", "Alarm clock", "Buzzer", "Car alarm"),
    "Animal": ("birds", "frogs", "insects", "Domestic animals, pets", "Livestock, farm animals, working animals"),
    "Bell": ("Church bell", "Change ringing (campanology)"),
    "Bird": ("Bird vocalization, bird call, bird song", "Crow", "Owl", "Pigeon, dove"),
    "Bird vocalization, bird call, bird song": ("Chirp, tweet", "Squawk"),
    "Car": ("Car passing by",),
    "Cat": ("Caterwaul", "Meow", "Purr"),
    "Cattle, bovinae": ("Moo",),
    "Chicken, rooster": ("Cluck", "Crowing, cock-a-doodle-doo"),
    "Crow": ("Caw",),
    "Dog": ("Bark", "Bow-wow", "Growling", "Howl", "Whimper (dog)", "Yip"),
    "Domestic animals, pets": ("cat", "dog"),
    "Door": ("Knock", "Slam", "Sliding door"),
    "Doorbell": ("Ding-dong",),
    "Emergency vehicle": ("siren",),
    "Engine": ("Engine starting", "Heavy engine (low frequency)", "Idling", "Medium engine (mid frequency)"),
    "Explosion": ("gunshot", "Fireworks"),
    "Fireworks": ("Firecracker",),
    "Fowl": ("Chicken, rooster", "Duck", "Goose", "Turkey"),
    "Frog": ("Croak",),
    "Glass": ("Shatter",),
    "Gunshot, gunfire": ("Fusillade", "Machine gun"),
    "Insect": ("Bee, wasp, etc.", "Cricket", "Fly, housefly", "Mosquito"),
    "Laughter": ("Belly laugh", "Chuckle, chortle", "Giggle", "Snicker"),
    "Livestock, farm animals, working animals": ("livestock", "poultry"),
    "Motor vehicle (road)": ("Bus", "Car", "Motorcycle", "Truck"),
    "Music": ("Musical instrument", "Singing"),
    "Ocean": ("Waves, surf",),
    "Owl": ("Hoot",),
    "Pig": ("Oink",),
    "Power tool": ("Drill",),
    "Rail transport": ("Railroad car, train wagon", "Subway, metro, underground", "Train"),
    "Rain": ("Rain on surface", "Raindrop"),
    "Siren": ("Ambulance (siren)", "Civil defense siren", "Fire engine, fire truck (siren)", "Police car (siren)"),
    "Speech": ("Conversation", "Female speech, woman speaking", "Male speech, man speaking", "Narration, monologue"),
    "Thunderstorm": ("Thunder",),
    "Typing": ("Computer keyboard",),
    "Vehicle": ("aircraft", "railway", "road_traffic"),
    "Wind": ("Rustling leaves", "Wind noise (microphone)"),
}

# Neither label refines the other, but one sound often excites both.
_COMPETITORS: dict[str, tuple[str, ...]] = {
    "alarm": ("doorbell", "horn", "siren"),
    "bells": ("doorbell",),
    "birds": ("poultry",),
    "door": ("doorbell",),
    "siren": ("alarm",),
}


@cache
def _get_builtin_parents() -> dict[str, list[str]]:
    parents: dict[str, list[str]] = {}
    for table in (_REFINEMENTS, FINE_LABEL_CLASSES, LABEL_CLASSES):
        for parent, children in table.items():
            for child in children:
                parents.setdefault(child, []).append(parent)
    return parents


def find_ancestors(detectors: Sequence[DetectorSpec], labels: Iterable[str]) -> dict[str, list[str]]:
    """Returns all more general labels of each of `labels`, nearest first.

    A detector's `refines` takes precedence over the built-in parents.
    """
    builtin_parents = _get_builtin_parents()
    parents = builtin_parents | {
        item.label: [item.refines, *builtin_parents.get(item.label, ())] for item in detectors if item.refines
    }
    ancestors_by_label = {}
    for label in labels:
        lineage = [label]
        for member in lineage:  # breadth-first: the list grows during the iteration
            lineage += [parent for parent in dict.fromkeys(parents.get(member, ())) if parent not in lineage]
        ancestors_by_label[label] = lineage[1:]
    return ancestors_by_label


def find_competitors(ancestors: Mapping[str, Sequence[str]]) -> dict[str, set[str]]:
    """For each key of `ancestors`, returns the keys that suppress it if they start with it and score higher.

    These are its _COMPETITORS with their refinements and, for an AudioSet class, the other classes of its label.
    The fine labels, which alerts depend on, are never suppressed in this way.
    """
    members: dict[str, set[str]] = {}  # each label with its refinements
    for label, general_labels in ancestors.items():
        for member in (label, *general_labels):
            members.setdefault(member, set()).add(label)

    competitors_by_label = {}
    for label, general_labels in ancestors.items():
        lineage = [label, *general_labels]
        groups = [] if label in LABEL_CLASSES else [item for item in general_labels if item in LABEL_CLASSES][:1]
        if FINE_LABEL_CLASSES.keys().isdisjoint(lineage):
            groups += [competitor for member in lineage for competitor in _COMPETITORS.get(member, ())]
        competitors = {member for group in groups for member in members.get(group, ())}
        competitors_by_label[label] = competitors.difference(lineage, members[label])
    return competitors_by_label
