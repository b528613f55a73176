// Numbers as text.

export function formatCount(count) {
  return count.toLocaleString("en-GB");
}

export function formatPlural(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatPercent(fraction) {
  return `${Math.round(100 * fraction)}%`;
}

export function formatLevel(levelDb, unit) {
  return levelDb === null ? "" : `${Math.round(levelDb)} ${unit}`.replace("-", "−");
}

export function formatDuration(durationS) {
  if (durationS < 100) return `${durationS.toFixed(durationS < 10 ? 1 : 0)} s`;
  if (durationS < 6000) return `${Math.round(durationS / 60)} min`;
  return durationS < 360_000 ? `${(durationS / 3600).toFixed(1)} h` : `${(durationS / 86_400).toFixed(1)} days`;
}

export function joinFacts(...facts) {
  return facts.filter(Boolean).join(" · ");
}
