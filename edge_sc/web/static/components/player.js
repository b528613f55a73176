// A detection's spectrogram, which is also its player. One detection plays at a time.

import { fetchResponse } from "../api.js";
import { createButton, createElement, createIcon, setChildren } from "../dom.js";
import { showToast } from "./toast.js";

const audio = createElement("audio", { hidden: true });
document.body.append(audio);
let activePlayer = null;

function updateActivePlayer() {
  activePlayer?.showPlaybackState();
  if (!audio.paused) requestAnimationFrame(updateActivePlayer);
}

for (const name of ["play", "pause", "ended"]) audio.addEventListener(name, updateActivePlayer);

export function stopPlayback() {
  const previousPlayer = activePlayer;
  activePlayer = null;
  audio.pause();
  URL.revokeObjectURL(audio.src);
  audio.removeAttribute("src");
  previousPlayer?.showPlaybackState();
}

addEventListener("hashchange", stopPlayback);

export function hasAudio(detection) {
  return Boolean(detection.file || (detection.clip && !detection.clip_withheld));
}

export class Player {
  #detection;
  #path;
  #button;
  #isPlaying = false;

  /** The spectrogram loads when the element nears the viewport, unless `signal` aborts first. */
  constructor(detection, signal) {
    this.#detection = detection;
    this.#path = `detections/${encodeURIComponent(detection.id)}`;
    this.element = createElement("div", { class: "player" });
    if (!hasAudio(detection) && !detection.clip_withheld) {
      this.#showMessage("No clip was recorded");
      return;
    }
    const observer = new IntersectionObserver(
      (entries) => {
        if (!entries.some((entry) => entry.isIntersecting)) return;
        observer.disconnect();
        this.#loadSpectrogram(signal).catch((error) => this.#showMessage(error.message));
      },
      { rootMargin: "300px" },
    );
    observer.observe(this.element);
  }

  #showMessage(text) {
    this.element.classList.add("unavailable");
    setChildren(this.element, createElement("p", {}, text));
  }

  async #loadSpectrogram(signal) {
    const response = await fetchResponse(`${this.#path}/spectrogram`, {}, { signal });
    const readHeader = (name) => Number(response.headers.get(name));
    const durationS = readHeader("duration-seconds");
    const onsetFraction = readHeader("onset-seconds") / durationS;
    const spanFraction = Math.min(this.#detection.duration_s / durationS, 1 - onsetFraction);
    const src = URL.createObjectURL(await response.blob());
    const seekToClick = (event) => this.play(event.offsetX / event.target.clientWidth);
    this.#button = createButton(createIcon("play"), () => this.togglePlayback(), {
      class: "play-button",
      "aria-label": "Play",
    });
    this.#isPlaying = false;
    setChildren(
      this.element,
      createElement("img", { src, alt: "Spectrogram", onload: () => URL.revokeObjectURL(src), onclick: seekToClick }),
      createElement("span", {
        class: "detected-span",
        style: { left: `${100 * onsetFraction}%`, width: `${100 * spanFraction}%` },
      }),
      createElement("span", { class: "top-frequency" }, `${Math.round(readHeader("top-hertz") / 1000)} kHz`),
      createElement("span", { class: "audio-duration" }, `${durationS.toFixed(1)} s`),
      createElement("span", { class: "playhead" }),
      this.#button,
    );
  }

  showPlaybackState() {
    const isActive = activePlayer === this && audio.src !== "";
    const isPlaying = isActive && !audio.paused;
    this.element.style.setProperty(
      "--progress",
      isActive && !audio.ended ? audio.currentTime / audio.duration || 0 : 0,
    );
    if (isPlaying === this.#isPlaying || !this.#button) return;
    this.#isPlaying = isPlaying;
    this.#button.ariaLabel = isPlaying ? "Pause" : "Play";
    setChildren(this.#button, createIcon(isPlaying ? "pause" : "play"));
  }

  /** Plays from `startFraction` of the duration, or resumes. */
  async play(startFraction = null) {
    if (!hasAudio(this.#detection)) return;
    try {
      if (activePlayer !== this || !audio.src) {
        stopPlayback();
        activePlayer = this;
        const blob = await (await fetchResponse(`${this.#path}/audio`)).blob();
        if (activePlayer !== this) return;
        audio.src = URL.createObjectURL(blob);
      }
      await audio.play();
      if (startFraction !== null) audio.currentTime = startFraction * audio.duration;
    } catch (error) {
      if (error.name !== "AbortError") showToast(error.message, { isError: true });
    }
  }

  togglePlayback() {
    if (activePlayer === this && !audio.paused) {
      audio.pause();
    } else {
      this.play();
    }
  }
}
