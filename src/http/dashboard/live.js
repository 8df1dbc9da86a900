// @ts-check
// Redraws the overview, except while it is out of sight or someone is moving through it by keyboard.
const REFRESH_MILLISECONDS = 2000;

/** @param {HTMLElement} panel */
async function keepLive(panel) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
    if (document.hidden || panel.contains(document.activeElement)) continue;
    const response = await fetch(panel.dataset.live ?? "").catch(() => undefined);
    panel.classList.toggle("stale", !response?.ok);
    // The server has escaped everything in it.
    if (response?.ok) panel.innerHTML = await response.text();
  }
}

const livePanel = document.querySelector("[data-live]");
if (livePanel instanceof HTMLElement) keepLive(livePanel);
