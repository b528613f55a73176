"""Small models that cover the graph features which an engine must support."""

from edge_sc.engine.model_directory import open_model
from edge_sc.teaching.examples import find_examples
from edge_sc.teaching.teach import teach_model
from tests.support.helpers import ROOT, write_toy_dataset

DETECTION_MODEL = ROOT / "tests/stored/model-2/model"


def create_taught_model(parent_directory):
    """Both networks, each with a detection head and a taught head."""
    dataset = write_toy_dataset(parent_directory / "examples", seeds=range(3), labels=("hum", "whistle"))
    teach_model(open_model(DETECTION_MODEL), find_examples(dataset), parent_directory / "taught", keep=True)
    return parent_directory / "taught"
