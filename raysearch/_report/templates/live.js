// Reloads the page when a newer report has been written, but not under the reader's hands.
const POLL_MS = 2000;
const QUIET_MS = 3000;
let lastTouched = -Infinity;
let pressed = false;

for (const name of ["pointerdown", "pointerup", "pointermove", "keydown", "wheel", "touchmove", "input"]) {
  addEventListener(name, (event) => {
    pressed = Boolean(event.buttons);
    if (name !== "pointermove") lastTouched = performance.now();
  }, { capture: true, passive: true });
}

// The small script that `poll` loads calls this.
function latestReportIs(version) {
  const choosing = CSS.supports("selector(:open)") && document.querySelector("select:open");
  const busy = pressed || choosing || performance.now() - lastTouched < QUIET_MS || !getSelection().isCollapsed;
  if (version !== live.version && !busy) location.reload();
}

function poll() {
  // A copy under another name is never rewritten, so it would reload without end.
  if (document.hidden || !location.pathname.endsWith("/report.html")) return;
  const script = document.createElement("script");
  script.src = `${live.file}?${Date.now()}`;
  script.onload = script.onerror = () => script.remove();
  document.head.append(script);
}

setInterval(poll, POLL_MS);
