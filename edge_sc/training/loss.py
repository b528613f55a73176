"""A network in training, with its loss: scene label, presence, the tagger's classes and the teacher's embedding."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_sc.models.attention import TokenGrid, attend, merge_heads, split_heads
from edge_sc.models.factory import TorchNetwork
from edge_sc.models.frito import Frito
from edge_sc.models.masks import frito_mask
from edge_sc.training.acceleration import has_bfloat16
from edge_sc.training.label_space import LabelSpace
from edge_sc.training.targets import Targets


@dataclass(frozen=True)
class LossOptions:
    """The weights are relative to the scene label's cross-entropy."""

    presence_weight: float = 0.5
    tagger_weight: float = 0.15
    embedding_weight: float = 4.0
    mixed_embedding_discount: float = 0.7  # a mixture's embedding is only roughly the mean of its parts'
    tagger_logit_shift: float = 1.5  # raises the prior inside the loss, so that rare classes get a gradient


class Student(nn.Module):
    """Calling it returns the loss. `windows` selects the targets' windows that the network scores."""

    def __init__(
        self,
        network: TorchNetwork,
        space: LabelSpace,
        windows: slice,
        teacher_embedding_size: int,
        device: torch.device,
        options: LossOptions | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.regression = nn.Linear(network.embedding_size, teacher_embedding_size) if teacher_embedding_size else None
        self.windows = windows
        self._space = space
        self._options = options or LossOptions()
        self._use_bfloat16 = has_bfloat16(device)
        self._attention_mask = self._build_attention_mask(device)
        self.to(device)

    def _build_attention_mask(self, device: torch.device) -> Tensor | None:
        """Without patchout a FRITO has one mask for the whole run, which can stay on the device."""
        network = self.network
        if not isinstance(network, Frito):
            return None
        spec = network.spec
        if spec.r is None or spec.dropped_columns or spec.dropped_rows:
            return None
        row_count = network.row_positions.shape[0]
        column_count = network.column_positions.shape[1]
        return torch.from_numpy(frito_mask(row_count, column_count, spec.global_tokens, spec.r, spec.v)).to(device)

    def _attend(self, qkv: Tensor, heads: int, _grid: TokenGrid) -> Tensor:
        query, key, value = split_heads(qkv, 3, heads)
        return merge_heads(attend(query, key, value, self._attention_mask))

    def train(self, mode: bool = True) -> "Student":
        super().train(mode)
        if self._attention_mask is not None:
            self.network.eval()  # the same function, with no random draws for the compiler to stop at
        return self

    def compute_outputs(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and embeddings, [batch, windows, size]."""
        arguments = () if self._attention_mask is None else (self._attend,)
        with torch.autocast(frames.device.type, torch.bfloat16, enabled=self._use_bfloat16):
            logits, embeddings = self.network(frames, *arguments)
        return logits.float(), embeddings[..., : self.network.embedding_size].float()

    def _compute_detection_loss(self, logits: Tensor, targets: Targets) -> Tensor:
        options = self._options
        presence_logits, tagger_logits = logits.tensor_split([len(self._space.presence_labels)], dim=2)
        odds_factor = math.exp(options.tagger_logit_shift)
        shifted_targets = targets.tagger * odds_factor / (1 + targets.tagger * (odds_factor - 1))
        shifted_logits = tagger_logits + options.tagger_logit_shift
        presence_loss = functional.binary_cross_entropy_with_logits(presence_logits, targets.presence, reduction="sum")
        tagger_loss = functional.binary_cross_entropy_with_logits(shifted_logits, shifted_targets, reduction="sum")
        window_count = logits.shape[0] * logits.shape[1]
        return (options.presence_weight * presence_loss + options.tagger_weight * tagger_loss) / window_count

    def forward(self, frames: Tensor, all_targets: Targets, is_mixed: Tensor) -> Tensor:
        options = self._options
        targets = Targets(*(tensor[:, self.windows] for tensor in all_targets))
        logits, embeddings = self.compute_outputs(frames)
        scene_logits, detection_logits = logits.tensor_split([len(self._space.scene_outputs)], dim=2)
        # A window that misses the sound is not asked to name it.
        weights = targets.amplitude[..., 0] / targets.amplitude.amax(dim=1) + 1e-3
        weights = weights / weights.sum(dim=1, keepdim=True)
        cross_entropy = -(targets.scene * scene_logits.log_softmax(dim=2)).sum(dim=2)
        loss = (weights * cross_entropy).sum(dim=1).mean()
        if detection_logits.shape[2]:
            loss = loss + self._compute_detection_loss(detection_logits, targets)
        if self.regression is not None:
            errors = (self.regression(embeddings) - targets.embeddings).square().mean(dim=2)
            discounted_weights = weights * (1 - options.mixed_embedding_discount * is_mixed)
            loss = loss + options.embedding_weight * (discounted_weights * errors).sum(dim=1).mean()
        return loss
