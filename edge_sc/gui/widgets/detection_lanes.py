"""The detections in view, in a lane for each label, and the names of the lanes."""

import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QPainter, QPalette

from edge_sc.daemon.outputs.view_messages import DetectionMessage
from edge_sc.gui.detection_buffer import assign_lanes
from edge_sc.gui.stream_buffer import StreamBuffer
from edge_sc.gui.widgets.colours import get_bar_colour, get_text_colour, mix_grey
from edge_sc.gui.widgets.plot_items import PixelItem, Viewport
from edge_sc.scenelog.reviews import CONFIRMED, REJECTED, RELABELLED

MIN_LANES = 3
_MIN_BLOCK_WIDTH_PX = 3
_CLICK_TOLERANCE_PX = 5
_TEXT_PADDING_PX = 4
_REVIEW_MARKS = {CONFIRMED: "✓ ", RELABELLED: "✓ ", REJECTED: "✗ "}


class _Block(NamedTuple):
    detection: DetectionMessage
    lane: int
    colour: QColor
    texts: tuple[str, ...]  # the first that fits is drawn
    is_rejected: bool


class LanesItem(PixelItem):
    """The layout is cached, and recomputed only when the detections change or the view moves by a second."""

    def __init__(self, get_buffer: Callable[[], StreamBuffer], get_palette: Callable[[], QPalette]) -> None:
        super().__init__(get_buffer, get_palette)
        self.lane_by_label: dict[str, int] = {}
        self.lane_count = MIN_LANES  # never shrinks within a session, so that the spectrogram stays in place
        self.selected_id: str | None = None
        self._blocks: list[_Block] = []
        self._layout_key: object = None

    def reset_lanes(self) -> None:
        self.lane_by_label = {}
        self.lane_count = MIN_LANES
        self._blocks = []
        self._layout_key = None

    def update_layout(self, start_s: float, end_s: float) -> bool:
        """Returns whether it was recomputed."""
        detections = self._get_buffer().detections
        span_s = math.floor(start_s), math.ceil(end_s)
        key = id(detections), detections.version, span_s
        if key == self._layout_key:
            return False
        self._layout_key = key
        visible = detections.get_detections(*span_s)
        self.lane_by_label = assign_lanes(self.lane_by_label, Counter(map(detections.get_label, visible)))
        self.lane_count = max([self.lane_count, *(lane + 1 for lane in self.lane_by_label.values())])
        label_counts = Counter(self.lane_by_label.values())
        colours = {label: get_bar_colour(label, self._get_palette()) for label in self.lane_by_label}
        self._blocks = []
        for detection in visible:
            label = detections.get_label(detection)
            state = detections.get_review_state(detection)
            lane = self.lane_by_label[label]
            mark = _REVIEW_MARKS.get(state or "", "")
            text = label if label_counts[lane] > 1 else f"{detection.confidence:.0%}"
            self._blocks.append(_Block(detection, lane, colours[label], (mark + text, mark.strip()), state == REJECTED))
        self.update()
        return True

    def get_end_s(self, detection: DetectionMessage) -> float:
        """An open detection is updated only once a second, so it is extended to the latest audio."""
        return max(detection.end_s, self._get_buffer().end_s or 0) if detection.is_open else detection.end_s

    def find_detection(self, time_s: float, height_fraction: float, pixel_s: float) -> DetectionMessage | None:
        """The nearest detection of the lane at `height_fraction` from the bottom, if it is within a few pixels."""

        def get_distance_s(detection: DetectionMessage) -> float:
            return max(detection.start_s - time_s, time_s - self.get_end_s(detection))

        lane = int((1 - height_fraction) * self.lane_count)
        nearest = min(
            (block.detection for block in self._blocks if block.lane == lane), key=get_distance_s, default=None
        )
        return nearest if nearest and get_distance_s(nearest) <= _CLICK_TOLERANCE_PX * pixel_s else None

    def get_lane_area(self, area: QRectF, lane: int) -> QRectF:
        height = area.height() / self.lane_count
        return QRectF(area.left(), round(area.top() + lane * height), area.width(), round(height) - 2)

    def _paint_viewport(self, painter: QPainter, viewport: Viewport) -> None:
        palette = self._get_palette()
        lane_areas = [self.get_lane_area(viewport.area, lane) for lane in range(self.lane_count)]
        lane_colour = mix_grey(palette, 0.05)
        for area in lane_areas:
            painter.fillRect(area, lane_colour)
        metrics = painter.fontMetrics()
        for block in self._blocks:
            area = QRectF(lane_areas[block.lane])
            left = viewport.map_time(block.detection.start_s)
            right = max(viewport.map_time(self.get_end_s(block.detection)), left + _MIN_BLOCK_WIDTH_PX)
            area.setLeft(max(left, area.left()))
            area.setRight(min(right, area.right()))
            if area.width() <= 0:
                continue
            painter.fillRect(
                area, QBrush(block.colour, Qt.BrushStyle.Dense6Pattern) if block.is_rejected else block.colour
            )
            text_width = area.width() - 2 * _TEXT_PADDING_PX
            text = next(
                (text for text in block.texts if text_width > 0 and metrics.horizontalAdvance(text) < text_width), ""
            )
            if text:
                painter.setPen(palette.windowText().color() if block.is_rejected else get_text_colour(block.colour))
                painter.drawText(area.adjusted(_TEXT_PADDING_PX, 0, 0, 0), Qt.AlignmentFlag.AlignVCenter, text)
            if block.detection.id == self.selected_id:
                painter.setPen(palette.windowText().color())
                painter.drawRect(area.adjusted(0, 0, -1, -1))
                painter.drawRect(area.adjusted(1, 1, -2, -2))


class LaneNamesItem(PixelItem):
    def __init__(
        self, lanes: LanesItem, get_buffer: Callable[[], StreamBuffer], get_palette: Callable[[], QPalette]
    ) -> None:
        super().__init__(get_buffer, get_palette)
        self._lanes = lanes

    def list_names(self) -> list[str]:
        """One for each lane; empty for an unused one."""
        labels_by_lane: list[list[str]] = [[] for _ in range(self._lanes.lane_count)]
        for label, lane in self._lanes.lane_by_label.items():
            labels_by_lane[lane].append(label)
        return [f"{len(labels)} others" if len(labels) > 1 else "".join(labels) for labels in labels_by_lane]

    def _paint_viewport(self, painter: QPainter, viewport: Viewport) -> None:
        names = self.list_names()
        painter.setPen(mix_grey(self._get_palette(), 1.0 if any(names) else 0.55))
        for lane, name in enumerate(names if any(names) else ["no detections"]):
            area = self._lanes.get_lane_area(viewport.area, lane).adjusted(0, 0, -6, 0)
            text = painter.fontMetrics().elidedText(name, Qt.TextElideMode.ElideRight, int(area.width()))
            painter.drawText(area, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter, text)
