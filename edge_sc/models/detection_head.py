"""The optional detection head that MCLNN and FRITO share."""

import torch
from torch import Tensor, nn


class TwoHeadNetwork(nn.Module):
    """A network whose embedding feeds the scene head `output` and, optionally, a detection head.

    The attribute names are keys of the stored weights.
    """

    output: nn.Linear
    detection_hidden: nn.Linear | None
    detection_output: nn.Linear | None

    def create_heads(
        self, embedding_size: int, class_count: int, detection_count: int, detection_hidden_size: int | None
    ) -> None:
        self.output = nn.Linear(embedding_size, class_count)
        self.detection_hidden = None
        self.detection_output = None
        if not detection_count:
            return
        if detection_hidden_size is not None:
            self.detection_hidden = nn.Linear(embedding_size, detection_hidden_size)
        self.detection_output = nn.Linear(detection_hidden_size or embedding_size, detection_count)

    def compute_logits(self, embedding: Tensor) -> Tensor:
        """[..., embedding_size] to [..., class_count + detection_count], with the scene logits first."""
        scene_logits = self.output(embedding)
        if self.detection_output is None:
            return scene_logits
        hidden = embedding if self.detection_hidden is None else self.detection_hidden(embedding).relu()
        return torch.cat([scene_logits, self.detection_output(hidden)], dim=-1)
